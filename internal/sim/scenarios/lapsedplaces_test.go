package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
)

// An outage costs a client both its places, and the first waiter a grant that a
// message had announced.
func TestAWaiterBehindAnAnnouncedGrantThatLapsedGetsItsPlaceBack(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		ours, theirs := fairlock.New(c, "order"), fairlock.New(newClient(redis, "b"), "order")
		holder := w.Start(theirs).Hold()
		first := w.Start(ours)
		awaitWaiters(t, w, theirs, 1)
		second := w.Start(ours)
		awaitWaiters(t, w, theirs, 2)
		rival := w.Start(theirs)
		awaitWaiters(t, w, theirs, 3)

		outage := link.On(sim.Verb("poll"), loading)
		outage.Await()
		time.Sleep(100 * time.Millisecond)
		wantErr(t, holder.Unlock(), nil)
		holder = rival.Hold()
		outage.Release()

		time.Sleep(10 * time.Second)
		if n := len(inspect(t, theirs).Waiters); n != 2 {
			t.Errorf("10 s after the outage the queue has %d of the 2 waiters", n)
		}
		newcomer := w.Start(theirs)
		time.Sleep(100 * time.Millisecond)
		wantErr(t, holder.Unlock(), nil)
		wantErr(t, first.Hold().Unlock(), nil)
		w.Until("somebody is next", func() bool { return second.Returned() || newcomer.Returned() })
		if !second.Returned() {
			t.Error("a waiter that came 10 s after the outage overtook one that was there before it")
		}
	})
}
