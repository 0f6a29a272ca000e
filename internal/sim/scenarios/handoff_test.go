package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// The swap frees the lock although its own successor has a tombstone by then.
func TestSwapForAWaiterThatHasLeftServesTheQueue(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		a, linkA := redis.NewClient("a")
		b, linkB := redis.NewClient("b")
		hold := w.Start(rlock.New(a, "order")).Hold()
		local := w.Start(rlock.New(a, "order"))
		lock := rlock.New(b, "order")
		rival := w.Start(lock)
		awaitWaiters(t, w, lock, 1)

		swap := linkA.Once(sim.Verb("swap"), sim.HoldRequest())
		unlocked := beside(t, hold.Unlock)
		swap.Await()
		tombstone := linkA.Once(sim.Verb("release"), sim.Count())
		giveUp(t, local)
		tombstone.Await()
		polls := linkB.On(sim.Verb("poll"), loading) // a poll would cover up for the swap
		swap.Release()
		wantErr(t, unlocked(), nil)

		if state := inspect(t, lock); len(state.Holders) != 1 || state.Holders[0].Label != "b" {
			t.Fatalf("the lock was not handed to its waiter: %+v", state)
		}
		polls.Release()
		wantErr(t, rival.Hold().Unlock(), nil)
	})
}

// There are enough readers that one a second would outlast the test's patience.
func TestConfirmationsOfManyGrantsFailTogether(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const readers = 40
		writing := rwlock.New(newClient(redis, "writer"), "order")
		writer := w.Start(writing.Write()).Hold()
		c, link := redis.NewClient("readers")
		attempts := make([]*sim.Attempt, readers)
		for i := range attempts {
			attempts[i] = w.Start(rwlock.New(c, "order").Read(), keyhold.MaxHold(time.Hour))
		}
		awaitWaiters(t, w, writing, readers)
		w.Until("the readers listen", link.Subscribed)

		outage := link.On(sim.Verb("poll"), loading)
		wantErr(t, writer.Unlock(), nil)
		w.Until("every reader has tried to confirm its grant", func() bool {
			owners := map[string]bool{}
			for _, command := range outage.Matched() {
				for _, call := range command.Calls() {
					owners[call.Owner] = true
				}
			}
			return len(owners) == readers
		})
		outage.Release()

		w.Until("every reader is in", func() bool {
			return !slices.ContainsFunc(attempts, func(a *sim.Attempt) bool { return !a.Returned() })
		})
		for _, attempt := range attempts {
			wantErr(t, attempt.Hold().Unlock(), nil)
		}
	})
}

// Under overload the oldest waiter is always about to give up. A grant that was
// asked for on its terms is no use to the next, who has to ask again.
func TestTurnEndsAlthoughNoGrantIsUsed(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const rounds, roundTrip = 10, 25 * time.Millisecond // each longer than a turn
		c, link := warmClient(t, redis, "a")
		reply := link.Once(sim.Verb("join"), sim.HoldReply())
		waiters := make([]*sim.Attempt, rounds+1)
		for i := range waiters {
			waiters[i] = w.Start(rlock.New(c, "order"), keyhold.Lease(time.Minute+time.Duration(i)*time.Second))
		}
		reply.Await()
		lock := rlock.New(newClient(redis, "rival"), "order")
		rival := w.Start(lock)
		awaitWaiters(t, w, lock, 1)

		for _, oldest := range waiters[:rounds] {
			time.Sleep(roundTrip)
			giveUp(t, oldest)
			next := link.Once(sim.Verb("swap"), sim.HoldReply())
			reply.Release()
			reply = next
			w.Until("the lock moves on", func() bool { return reply.Times() > 0 || rival.Returned() })
			if rival.Returned() {
				reply.Release()
				wantErr(t, rival.Hold().Unlock(), nil)
				return
			}
		}
		t.Fatalf("one client kept the lock for over %v and used it for nothing, while another waited", rounds*roundTrip)
	})
}

// The grant is announced before the client listens, and the client listens before
// it learns that it has a place. So nothing tells it to poll.
func TestSubscriptionThatBeginsWhileAJoinIsUnderWay(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		holder := newClient(redis, "holder")
		w.Start(rlock.New(holder, "other")).Hold()
		hold := w.Start(rlock.New(holder, "order")).Hold()
		c, link := warmClient(t, redis, "waiter")
		subscribe := link.Once(sim.Named("subscribe"), sim.HoldRequest())
		w.Start(rlock.New(c, "other"))
		subscribe.Await()
		join := link.Once(sim.Verb("join"), sim.HoldReply())
		attempt := w.Start(rlock.New(c, "order"))
		join.Await()
		wantErr(t, hold.Unlock(), nil)
		subscribe.Release()
		time.Sleep(time.Millisecond)
		join.Release()

		began := w.Now()
		attempt.Hold()
		if took := w.Now() - began; took > 100*time.Millisecond {
			t.Fatalf("the waiter took %v to find its grant", took)
		}
	})
}
