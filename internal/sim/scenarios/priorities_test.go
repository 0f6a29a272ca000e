package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The renewals take 5 s in every 10 s, and have 20 s to spare.
func TestRenewalsThatCanWaitCostNoWaiterItsRankAndDelayNoUnlock(t *testing.T) {
	const count, callTime, renewalDue = 10000, 500 * time.Microsecond, 10 * time.Second
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		holds := holdMany(w, c, count)
		others := fairlock.New(newClient(redis, "others"), "order")
		holder := w.Start(others).Hold()
		first := w.Start(fairlock.New(c, "order"))
		awaitWaiters(t, w, others, 1)
		second := w.Start(others)
		time.Sleep(renewalDue - time.Second)
		redis.Primary().SetCallTime(callTime)
		time.Sleep(time.Second + 100*time.Millisecond)

		unlocked := beside(t, holds[0].Unlock)
		time.Sleep(4 * time.Second)
		wantErr(t, holder.Unlock(), nil)
		if err := unlocked(); err != nil {
			t.Errorf("Unlock failed: %v", err)
		}
		if time.Sleep(2 * time.Second); !first.Returned() || second.Returned() {
			t.Errorf("the first waiter is in: %v; the second: %v", first.Returned(), second.Returned())
		}
	})
}

func TestAWaiterThatTakesOverFromALeavePollsOnceASecond(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		w.Start(rlock.New(newClient(redis, "holder"), "order")).Hold()
		c, link := warmClient(t, redis, "a")
		w.Start(rlock.New(newClient(redis, "rival"), "order"))
		leave := link.Once(sim.Verb("leave"), sim.HoldReply())
		w.Start(rlock.New(c, "order"), keyhold.Wait(time.Second))
		leave.Await()
		w.Start(rlock.New(c, "order"))
		leave.Release()
		time.Sleep(time.Second)
		polls := link.On(sim.Verb("poll"), sim.Count())
		if time.Sleep(10 * time.Second); polls.Times() > 12 {
			t.Errorf("it polled %d times in 10 s", polls.Times())
		}
	})
}

func TestALeaderCampaignsOnAfterAMomentOfOverload(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		bridge.Root.Engine(c).MaxCalls = 2
		w.Start(rlock.New(newClient(redis, "holder"), "order")).Hold()
		crowd := []*sim.Attempt{w.Start(rlock.New(c, "order")), w.Start(rlock.New(c, "order"))}
		time.AfterFunc(time.Second, func() { crowd[0].Cancel(); crowd[1].Cancel() })
		ctx, stop := context.WithTimeout(t.Context(), 10*time.Second)
		defer stop()
		led := false
		err := leader.New(c, "boss").Run(ctx, func(context.Context) error { led = true; stop(); return nil })
		if !led {
			t.Errorf("Run returned after %v without leading: %v", w.Now(), err)
		}
	})
}

func TestARedlocksWaitersCountTowardsTheLimitOfCalls(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		bridge.Root.Engine(c).MaxCalls = 2
		w.Start(rlock.New(newClient(redis, "holder"), "order")).Hold()
		var last *sim.Attempt
		for range 10 {
			last = w.Start(redlock.New([]*keyhold.Client{c}, "order"))
		}
		if time.Sleep(time.Second); !last.Returned() {
			t.Error("ten callers wait on a client whose limit is two")
		}
	})
}
