package scenarios

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// Deriving a context from one that is cancelled asks it for its error, which
// makes its hold read the clock and, if the lease is over, end.
func TestNestedContextMadeAsTheLeaseEnds(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := rlock.New(newClient(redis, "a"), "order")
		attempt := w.Start(lock, keyhold.Lease(2*time.Second))
		outer := attempt.Hold()
		parent := &hookedContext{outer.Context(), func() {}}
		nested, err := lock.Lock(parent)
		wantErr(t, err, nil)
		attempt.Cancel()

		leaseEnd := outer.ValidUntil()
		parent.hook = func() { time.Sleep(time.Until(leaseEnd)) } // a pause at the worst moment
		beside(t, func() context.Context { return nested.Context() })()
		wantErr(t, nested.Unlock(), keyhold.ErrLost)
		wantErr(t, outer.Unlock(), keyhold.ErrLost)
	})
}

func TestReleaseOvertakesTheCountOfAnEarlierUnlock(t *testing.T) {
	reentrant := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return k.name == "semaphore" })
	forKinds(t, reentrant, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c, link := redis.NewClient("a")
		lock := k.new(c, "order")
		outer := w.Start(lock).Hold()
		nested, err := lock.Lock(outer.Context(), keyhold.Wait(patience))
		wantErr(t, err, nil)

		count := link.Once(sim.Verb("count"), sim.HoldRequest())
		unlocked := beside(t, nested.Unlock)
		count.Await()
		wantErr(t, outer.Unlock(), nil)
		count.Release()
		wantErr(t, unlocked(), nil)
	})
}
