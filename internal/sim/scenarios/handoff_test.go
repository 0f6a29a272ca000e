package scenarios

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// The swap frees the lock although its own successor has a tombstone by then.
func TestSwapForAWaiterThatHasLeftServesTheQueue(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{})
		a, linkA := redis.NewClient("a")
		b, linkB := redis.NewClient("b")
		hold := w.Start(rlock.New(a, "order")).Hold()
		local := w.Start(rlock.New(a, "order"))
		lock := rlock.New(b, "order")
		rival := w.Start(lock)
		awaitWaiters(t, w, lock, 1)

		swap := linkA.Once(sim.Verb("swap"), sim.HoldRequest())
		unlocked := startUnlock(hold)
		swap.Await()
		tombstone := linkA.Once(sim.Verb("release"), sim.Count())
		local.Cancel()
		_, err := local.Result()
		wantErr(t, err, context.Canceled)
		tombstone.Await()
		polls := linkB.On(sim.Verb("poll"), sim.Fail(sim.Loading)) // a poll would cover up for the swap
		swap.Release()
		wantErr(t, <-unlocked, nil)

		if state := inspect(t, lock); len(state.Holders) != 1 || state.Holders[0].Label != "b" {
			t.Fatalf("the lock was not handed to its waiter: %+v", state)
		}
		polls.Release()
		wantErr(t, rival.Hold().Unlock(), nil)
	})
}
