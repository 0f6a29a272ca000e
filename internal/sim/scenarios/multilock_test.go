package scenarios

import (
	"strconv"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The attempt that finds a member gone is thrown away, and no caller ever held it.
// MaxHold has the members checked however short the wait was.
func TestDiscardedAttemptKeepsNothingForMinHold(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		busy := rlock.New(newClient(redis, "rival"), "b")
		rival := w.Start(busy).Hold()
		c := newClient(redis, "a")
		attempt := w.Start(multilock.New(rlock.New(c, "a"), rlock.New(c, "b")), keyhold.MinHold(time.Hour), keyhold.MaxHold(time.Hour))
		awaitWaiters(t, w, busy, 1)

		redis.Primary().Do("del", "a")
		wantErr(t, rival.Unlock(), nil)
		attempt.Hold()
	})
}

func TestOutageWhileMembersAreRechecked(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		first := link.Once(sim.Verb("renew"), loading)
		for range 7 {
			link.Once(sim.Verb("renew"), loading)
		}
		hold := w.Start(multilock.New(rlock.New(c, "a"), rlock.New(c, "b")), keyhold.Lease(time.Minute)).Hold()
		if first.Times() == 0 {
			t.Fatal("the members were not rechecked")
		}
		wantErr(t, hold.Unlock(), nil)
	})
}

// A redlock that fails waits a moment for its undoing, all of it if a server is
// silent. The members that have not been asked for yet have nothing to undo.
func TestCancelledMultiLockAsksForNoMoreRedlocks(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		links[2].Partition()
		members := make([]keyhold.Locker, 200)
		for i := range members {
			members[i] = redlock.New(clients, strconv.Itoa(i))
		}
		first, asked := links[0].Once(sim.Verb("try"), sim.HoldReply()), links[1].On(sim.Verb("try"), sim.DelayRequest(0))
		attempt := w.Start(multilock.New(members...))
		first.Await()

		cancelled := w.Now()
		giveUp(t, attempt)
		if asked.Times() > 1 {
			t.Fatalf("the call made %d requests to one server, and returned %v after it was cancelled", asked.Times(), w.Now()-cancelled)
		}
	})
}
