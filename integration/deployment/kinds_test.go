package deployment_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// together runs subtests all at once. They mostly wait, and t.Parallel would
// run only as many as there are cores.
func together(t *testing.T, subtests map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, subtest := range subtests {
		wg.Go(func() { t.Run(name, subtest) })
	}
	wg.Wait()
}

func eachKind(t *testing.T, test func(*testing.T, rig.Kind)) {
	subtests := map[string]func(*testing.T){}
	for _, kind := range rig.Kinds {
		subtests[kind.Name] = func(t *testing.T) { test(t, kind) }
	}
	together(t, subtests)
}

func must(t *testing.T, err error) {
	t.Helper()
	rig.Is(t, err, nil)
}

func fenceOf(h *keyhold.Hold) int64 {
	if parts := h.Parts(); len(parts) > 0 {
		return parts[len(parts)-1].Fence()
	}
	return h.Fence()
}

func inspect(t *testing.T, c *keyhold.Client, kind rig.Kind, name string) (keyhold.State, error) {
	switch kind.Name {
	case "fairlock":
		return fairlock.New(c, name).Inspect(t.Context())
	case "read", "write":
		return rwlock.New(c, name).Inspect(t.Context())
	case "semaphore":
		return semaphore.New(c, name, 3).Inspect(t.Context())
	}
	return rlock.New(c, name).Inspect(t.Context())
}

// A contest is one client's hold, and another's rival claim on the same lock.
type contest struct {
	kind          rig.Kind
	name          string
	holder, rival *keyhold.Client
	hold          *keyhold.Hold
	waiter        <-chan rig.Outcome
}

func take(t *testing.T, kind rig.Kind, name string, holder, rival *keyhold.Client) *contest {
	t.Helper()
	return &contest{kind: kind, name: name, holder: holder, rival: rival, hold: rig.Lock(t.Context(), t, kind.New(holder, name))}
}

// excludes checks that the hold stands, and keeps the rival out.
func (c *contest) excludes(t *testing.T) {
	t.Helper()
	_, err := c.kind.Rival(c.rival, c.name).TryLock(t.Context())
	if !errors.Is(err, keyhold.ErrBusy) || c.hold.Err() != nil {
		t.Fatalf("%s: the rival got error %v, and the hold has error %v; want ErrBusy and none", c.kind.Name, err, c.hold.Err())
	}
}

// queue has the rival wait.
func (c *contest) queue(t *testing.T) {
	t.Helper()
	c.waiter = rig.Go(t.Context(), c.kind.Rival(c.rival, c.name))
	c.awaitPlace(t)
}

func (c *contest) awaitPlace(t *testing.T) {
	t.Helper()
	if c.kind.Name == "redlock" {
		return // it has no queue
	}
	rig.Eventually(t, "the rival of the "+c.kind.Name+" has a place in the queue", func() bool {
		state, err := inspect(t, c.holder, c.kind, c.name)
		return err == nil && len(state.Waiters) > 0
	})
}

// undisturbed checks that the hold stands, and that the waiter still waits.
func (c *contest) undisturbed(t *testing.T) {
	t.Helper()
	if err := c.hold.Err(); err != nil {
		t.Fatalf("%s: the hold ended: %v", c.kind.Name, err)
	}
	select {
	case got := <-c.waiter:
		t.Fatalf("%s: the waiter returned while the lock was held, with error %v", c.kind.Name, got.Err)
	default:
	}
}

// handOver unlocks, and has the waiter get in and leave.
func (c *contest) handOver(t *testing.T) {
	t.Helper()
	c.undisturbed(t)
	must(t, c.hold.Unlock())
	c.succeed(t)
}

func (c *contest) succeed(t *testing.T) {
	t.Helper()
	next := rig.Receive(t, "the waiter of the "+c.kind.Name, c.waiter)
	must(t, next.Err)
	if before, after := fenceOf(c.hold), fenceOf(next.Hold); after <= before {
		t.Errorf("%s: fence %d follows %d", c.kind.Name, after, before)
	}
	must(t, next.Hold.Unlock())
}

// exercise takes a lock through its whole life, and leaves it free.
func exercise(t *testing.T, kind rig.Kind, holder, rival *keyhold.Client) {
	t.Helper()
	c := take(t, kind, rig.Name(), holder, rival)
	c.reenter(t)
	c.excludes(t)
	c.queue(t)
	c.handOver(t)
	c.free(t)
}

func (c *contest) reenter(t *testing.T) {
	t.Helper()
	if c.kind.Name != "semaphore" {
		must(t, rig.Lock(c.hold.Context(), t, c.kind.New(c.holder, c.name)).Unlock())
	}
}

func (c *contest) free(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "the "+c.kind.Name+" is free", func() bool {
		state, err := inspect(t, c.holder, c.kind, c.name)
		return err == nil && len(state.Holders)+len(state.Waiters) == 0
	})
}

// renewals counts the confirmed renewals of each name.
type renewals struct {
	mu     sync.Mutex // guards counts
	counts map[string]int
}

func countRenewals() (*renewals, keyhold.ClientOption) {
	r := &renewals{counts: map[string]int{}}
	return r, keyhold.WithObserver(func(e keyhold.Event) {
		if e.Type == keyhold.EventRenewed {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.counts[e.Name]++
		}
	})
}

func (r *renewals) of(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[name]
}

// await returns once each hold has been renewed n more times.
func (r *renewals) await(t *testing.T, n int, holds ...*contest) {
	t.Helper()
	before := make([]int, len(holds))
	for i, c := range holds {
		before[i] = r.of(c.name)
	}
	for i, c := range holds {
		rig.Eventually(t, "the "+c.kind.Name+" is renewed", func() bool {
			c.undisturbed(t)
			return r.of(c.name) >= before[i]+n
		})
	}
}

// pastLease is enough renewals to show that a hold has outlived its lease.
const pastLease = 4
