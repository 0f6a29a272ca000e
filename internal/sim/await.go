package sim

import (
	"context"
	"time"

	"github.com/keyhold-go/keyhold"
)

// patience is how much virtual time a scenario waits before it fails.
const patience = 20 * time.Second

// Until advances time until done reports true, and fails the test if that takes
// 20 seconds. It looks less often as time passes, so it may be late by a tenth.
func (w *World) Until(what string, done func() bool) {
	w.t.Helper()
	for began := w.Now(); !done(); time.Sleep(max((w.Now()-began)/10, 10*time.Microsecond)) {
		if w.Now()-began > patience {
			w.t.Fatalf("waited %v in vain until %s", patience, what)
		}
	}
}

// Await advances time to the instant at which the rule first applies, and fails
// the test if that takes 20 seconds.
func (r *Rule) Await() {
	t := r.link.world.t
	t.Helper()
	select {
	case <-r.first:
	case <-time.After(patience):
		t.Fatalf("waited %v in vain for a %v", patience, r.action)
	}
}

// An Attempt is a call to Lock that runs beside the scenario.
type Attempt struct {
	// Cancel ends the call's context.
	Cancel context.CancelFunc

	world *World
	done  chan struct{}
	hold  *keyhold.Hold
	err   error
}

// Start calls Lock in a goroutine. It returns once that call has blocked, so
// attempts begin in the order in which they are started.
func (w *World) Start(lock keyhold.Locker, opts ...keyhold.Option) *Attempt {
	return w.StartCall(func(ctx context.Context) (*keyhold.Hold, error) { return lock.Lock(ctx, opts...) })
}

// StartCall is Start for any other way to take a lock.
func (w *World) StartCall(take func(context.Context) (*keyhold.Hold, error)) *Attempt {
	ctx, cancel := context.WithCancel(w.t.Context())
	a := &Attempt{Cancel: cancel, world: w, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		a.hold, a.err = take(ctx)
	}()
	time.Sleep(time.Nanosecond)
	return a
}

// Returned reports whether Lock has returned.
func (a *Attempt) Returned() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// Result advances time until Lock returns, and fails the test if that takes 20
// seconds.
func (a *Attempt) Result() (*keyhold.Hold, error) {
	a.world.t.Helper()
	select {
	case <-a.done:
	case <-time.After(patience):
		a.world.t.Fatalf("waited %v in vain for Lock to return", patience)
	}
	return a.hold, a.err
}

// Hold is Result for a call that must succeed.
func (a *Attempt) Hold() *keyhold.Hold {
	a.world.t.Helper()
	hold, err := a.Result()
	if err != nil {
		a.world.t.Fatal(err)
	}
	return hold
}
