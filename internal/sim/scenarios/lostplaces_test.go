package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
)

// A place needs no replica, so a failover can lose a client's second and keep its first.
func TestAWaiterWhosePlaceAFailoverLostGetsItBack(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		ours, theirs := fairlock.New(newClient(p.Service, "a"), "order"), fairlock.New(newClient(p.Service, "b"), "order")
		holder := w.Start(theirs).Hold()
		first := w.Start(ours)
		time.Sleep(100 * time.Millisecond)
		p.replica.Lag()
		second := w.Start(ours)
		time.Sleep(700 * time.Millisecond) // its WAIT times out, and it counts as queued
		old := p.Primary()
		p.Failover(p.replica)
		old.Restart(0)
		old.Follow(p.replica)

		time.Sleep(10 * time.Second)
		if n := len(inspect(t, theirs).Waiters); n != 2 {
			t.Errorf("10 s after the failover the queue has %d of the 2 waiters", n)
		}
		newcomer := w.Start(theirs)
		time.Sleep(100 * time.Millisecond)
		wantErr(t, holder.Unlock(), nil)
		wantErr(t, first.Hold().Unlock(), nil)
		w.Until("somebody is next", func() bool { return second.Returned() || newcomer.Returned() })
		if !second.Returned() {
			t.Error("a waiter that came 10 s after the failover overtook one that was there before it")
		}
	})
}
