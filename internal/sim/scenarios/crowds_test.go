package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// This file has what the scenarios of overload share.

const farLink = 200 * time.Millisecond

// bigScenario is a test of thousands of calls. It keeps no trace.
func bigScenario(t *testing.T, config sim.Config, play func(t *testing.T, w *sim.World, redis *sim.Service)) {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("too much Lua for -short or -race; make sim runs it")
	}
	sim.RunUntraced(t, func(t *testing.T, w *sim.World) { play(t, w, w.NewService("redis", config)) })
}

// A limit is a way to bound a call to Lock.
type limit struct {
	name string
	lock func(ctx context.Context, l keyhold.Locker, d time.Duration, opts ...keyhold.Option) (*keyhold.Hold, error)
	err  error // of a call that others have kept out
}

var (
	byWait = limit{"Wait", func(ctx context.Context, l keyhold.Locker, d time.Duration, opts ...keyhold.Option) (*keyhold.Hold, error) {
		return l.Lock(ctx, append(slices.Clip(opts), keyhold.Wait(d))...)
	}, keyhold.ErrBusy}
	byDeadline = limit{"deadline", func(ctx context.Context, l keyhold.Locker, d time.Duration, opts ...keyhold.Option) (*keyhold.Hold, error) {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return l.Lock(ctx, opts...)
	}, context.DeadlineExceeded}
	limits = []limit{byWait, byDeadline}
)

// offer starts requests at random instants, at that rate a second, however many are
// still under way. It returns when the last is done.
func offer(rate float64, d time.Duration, request func(i int)) {
	var requests sync.WaitGroup
	dice := rand.New(rand.NewPCG(1, 2))
	for i, end := 0, time.Now().Add(d); time.Now().Before(end); i++ {
		requests.Go(func() { request(i) })
		time.Sleep(1 + time.Duration(dice.ExpFloat64()/rate*float64(time.Second)))
	}
	requests.Wait()
}

// repeat has each of some goroutines make one request after another, for d.
func repeat(goroutines int, d time.Duration, request func(goroutine int)) {
	var callers sync.WaitGroup
	end := time.Now().Add(d)
	for i := range goroutines {
		callers.Go(func() {
			for time.Now().Before(end) {
				request(i)
			}
		})
	}
	callers.Wait()
}

// holdMany takes that many rlocks, all at once.
func holdMany(w *sim.World, c *keyhold.Client, count int) []*keyhold.Hold {
	attempts, holds := make([]*sim.Attempt, count), make([]*keyhold.Hold, count)
	for i := range attempts {
		attempts[i] = w.Start(rlock.New(c, fmt.Sprint("held:", i)))
	}
	for i, a := range attempts {
		holds[i] = a.Hold()
	}
	return holds
}

func wantHeld(t *testing.T, holds ...*keyhold.Hold) {
	t.Helper()
	if lost := slices.DeleteFunc(slices.Clone(holds), func(h *keyhold.Hold) bool { return h.Err() == nil }); len(lost) > 0 {
		t.Fatalf("%d of %d holds have ended, the first with: %v", len(lost), len(holds), lost[0].Err())
	}
}

// wantWithin fails the test unless call succeeds in that time.
func wantWithin(t *testing.T, bound time.Duration, what string, call func() error) {
	t.Helper()
	began := time.Now()
	if err := beside(t, call)(); err != nil || time.Since(began) > bound {
		t.Fatalf("%s took %v, with error %v; want success within %v", what, time.Since(began), err, bound)
	}
}

// wantFreeName fails the test unless Lock and Unlock of a free name each take at most bound.
func wantFreeName(t *testing.T, c *keyhold.Client, bound time.Duration) {
	t.Helper()
	var hold *keyhold.Hold
	wantWithin(t, bound, "Lock of a free name", func() (err error) {
		hold, err = rlock.New(c, "free").Lock(t.Context())
		return err
	})
	wantWithin(t, bound, "Unlock of a free name", hold.Unlock)
}

// A tally counts the calls that a service has run. Its watch is for [sim.Config].
type tally struct {
	mu    sync.Mutex // guards calls
	calls []sim.Call
}

func (c *tally) watch(command sim.Command, _ sim.View) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = append(c.calls, command.Calls()...)
}

// during returns the calls that are run while do runs.
func (c *tally) during(do func()) []sim.Call {
	c.mu.Lock()
	c.calls = nil
	c.mu.Unlock()
	do()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

// over returns the calls that are run in the next d.
func (c *tally) over(d time.Duration) []sim.Call { return c.during(func() { time.Sleep(d) }) }
