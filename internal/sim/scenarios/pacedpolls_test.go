package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// pacedClient polls as if it waited on 30,000 other names, so every 6 or 7 s. Empty rooms
// stand in for them, since they cost no script. They close at the call of narrow.
func pacedClient(t *testing.T, redis *sim.Service, name string) (_ *keyhold.Client, _ *sim.Link, narrow func()) {
	c, link := warmClient(t, redis, name)
	leaves := make([]func(), 30000)
	for i := range leaves {
		_, leaves[i] = poll.Enter(bridge.Root.Engine(c).Rooms, fmt.Sprint(i), func(*poll.Room) int { return 0 })
	}
	narrow = func() {
		for _, leave := range leaves {
			leave()
		}
		leaves = nil
	}
	t.Cleanup(narrow)
	return c, link, narrow
}

func TestDeadWaitersOfSeveralPacedClientsCostAQueueFiveSecondsInAll(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := fairlock.New(newClient(redis, "live"), "order")
		holder := w.Start(lock).Hold()
		for i := range 4 {
			c, link, _ := pacedClient(t, redis, fmt.Sprint("dead", i))
			w.Start(fairlock.New(c, "order"))
			awaitWaiters(t, w, lock, i+1)
			link.Sever()
		}
		live := w.Start(lock)
		died := w.Now()
		wantErr(t, holder.Unlock(), nil)
		if live.Hold(); w.Now()-died > 5*time.Second {
			t.Errorf("the dead waiters held the queue up for %v", w.Now()-died)
		}
	})
}

// No grant goes out to the writer, so nothing cuts the life of its place.
func TestADeadWriterOfAPacedClientKeepsReadersOutForFiveSecondsAtMost(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := rwlock.New(newClient(redis, "live"), "order")
		w.Start(lock.Read()).Hold()
		c, link, _ := pacedClient(t, redis, "dead")
		w.Start(rwlock.New(c, "order").Write())
		time.Sleep(100 * time.Millisecond)
		link.Sever()
		reader := w.Start(lock.Read())
		if time.Sleep(5 * time.Second); !reader.Returned() {
			time.Sleep(10 * time.Second)
			reader.Hold()
			t.Errorf("the dead writer kept a reader out for %v", w.Now())
		}
	})
}

// The new holder's lease ends too late for a message to the head, and before its next poll.
func TestAPacedWaiterIsInWithin100msOfTheEndOfALeaseThatItHasNotSeen(t *testing.T) {
	const lease = 2 * time.Second
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := fairlock.New(newClient(redis, "others"), "order")
		holder := w.Start(lock).Hold()
		dying, link := warmClient(t, redis, "dying")
		brief := w.Start(fairlock.New(dying, "order"), keyhold.Lease(lease))
		awaitWaiters(t, w, lock, 1)
		c, _, _ := pacedClient(t, redis, "paced")
		waiter := w.Start(fairlock.New(c, "order"))
		time.Sleep(100 * time.Millisecond)
		wantErr(t, holder.Unlock(), nil)
		brief.Hold()
		link.Sever()
		ends := w.Now() + lease
		if waiter.Hold(); w.Now()-ends > 100*time.Millisecond {
			t.Errorf("the waiter was in %v after the lease ran out", w.Now()-ends)
		}
	})
}

func TestAPacedWaiterKeepsItsRankWhenItsMessageIsLost(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := fairlock.New(newClient(redis, "others"), "order")
		holder := w.Start(lock).Hold()
		c, link, _ := pacedClient(t, redis, "paced")
		first := w.Start(fairlock.New(c, "order"))
		awaitWaiters(t, w, lock, 1)
		second := w.Start(lock)
		time.Sleep(100 * time.Millisecond)
		link.Once(sim.Message("grant"), sim.LoseMessage())
		wantErr(t, holder.Unlock(), nil)
		if time.Sleep(10 * time.Second); !first.Returned() || second.Returned() {
			t.Errorf("the first waiter is in: %v; the second: %v", first.Returned(), second.Returned())
		}
	})
}

// The second grant cuts the places' life after a poll has run, and its message overtakes that poll's reply.
func TestPacedPlacesOutliveAGrantThatCrossesAPoll(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		others := semaphore.New(newClient(redis, "others"), "pool", 2)
		holders := []*keyhold.Hold{w.Start(others).Hold(), w.Start(others).Hold()}
		c, link, _ := pacedClient(t, redis, "paced")
		var waiters []*sim.Attempt
		for i := range 3 {
			waiters = append(waiters, w.Start(semaphore.New(c, "pool", 2)))
			awaitWaiters(t, w, others, i+1)
		}
		rival := w.Start(others)
		time.Sleep(100 * time.Millisecond)

		slow := link.Once(sim.Verb("poll"), sim.HoldReply())
		wantErr(t, holders[0].Unlock(), nil)
		slow.Await()
		wantErr(t, holders[1].Unlock(), nil)
		time.Sleep(2 * time.Millisecond)
		slow.Release()
		time.Sleep(4 * time.Second)
		wantErr(t, waiters[0].Hold().Unlock(), nil)
		if time.Sleep(100 * time.Millisecond); !waiters[2].Returned() || rival.Returned() {
			t.Errorf("the third waiter is in: %v; the rival behind it: %v", waiters[2].Returned(), rival.Returned())
		}
	})
}

// The leave asks for the usual life, while the next poll is still timed for the long one.
func TestPlacesOutliveALeaveThatFollowsAChangeOfPace(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		others := fairlock.New(newClient(redis, "others"), "order")
		holder := w.Start(others).Hold()
		c, _, narrow := pacedClient(t, redis, "paced")
		first := w.Start(fairlock.New(c, "order"))
		w.Start(fairlock.New(c, "order"), keyhold.Wait(time.Second))
		awaitWaiters(t, w, others, 2)
		rival := w.Start(others)
		time.Sleep(100 * time.Millisecond)
		narrow()
		time.Sleep(5 * time.Second)
		wantErr(t, holder.Unlock(), nil)
		if time.Sleep(100 * time.Millisecond); !first.Returned() || rival.Returned() {
			t.Errorf("the first waiter is in: %v; the rival behind it: %v", first.Returned(), rival.Returned())
		}
	})
}

func TestDeadPacedClientsWithManyPlacesEachCostAQueueFiveSecondsInAll(t *testing.T) {
	const places = 40
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := fairlock.New(newClient(redis, "live"), "order")
		holder := w.Start(lock).Hold()
		for i := range 4 {
			dead, link, _ := pacedClient(t, redis, fmt.Sprint("dead", i))
			for range places {
				w.Start(fairlock.New(dead, "order"))
			}
			awaitWaiters(t, w, lock, (i+1)*places)
			link.Sever()
		}
		live, died := w.Start(lock), w.Now()
		wantErr(t, holder.Unlock(), nil)
		if live.Hold(); w.Now()-died > 5*time.Second {
			t.Errorf("the dead waiters held the queue up for %v", w.Now()-died)
		}
	})
}
