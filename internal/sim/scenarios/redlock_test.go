package scenarios

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// Of the first two servers to grant, the one with the lower fence is asked to
// raise it, and hangs. The other two servers are a majority.
func TestRedlockServerHangsBetweenGrantAndRaise(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		first, second := links[0].On(sim.Verb("raise"), sim.HoldRequest()), links[1].On(sim.Verb("raise"), sim.HoldRequest())
		third := links[2].Once(sim.Verb("try"), sim.HoldRequest())
		attempt := w.Start(redlock.New(clients, "order"), keyhold.Wait(0))
		w.Until("a fence is being raised", func() bool { return first.Times()+second.Times() > 0 })
		third.Release()

		wantErr(t, attempt.Hold().Unlock(), nil)
	})
}

func TestRedlockWaitEndsDuringALaterAttempt(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
		c, link := warmClient(t, redis, "a")
		link.Once(sim.Verb("try"), sim.DelayRequest(0)) // the first attempt gets through
		later := link.On(sim.Verb("try"), sim.HoldRequest())

		_, err := w.Start(redlock.New([]*keyhold.Client{c}, "order"), keyhold.Wait(time.Second)).Result()
		if !errors.Is(err, keyhold.ErrBusy) && !errors.Is(err, keyhold.ErrUnavailable) {
			t.Fatalf("got error %v", err)
		}
		if later.Times() > 1 {
			t.Fatal("the call outlasted its Wait, until a request had timed out and been sent again")
		}
	})
}

// With a short TTL, the tombstone has lapsed by the time that the request times out.
func TestRedlockDoesNotAskAgainAfterGivingUp(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const requestTimeout = time.Second
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(300*time.Millisecond))
		lost := link.Once(sim.Verb("try"), sim.HoldRequest())
		attempt := w.Start(redlock.New([]*keyhold.Client{c}, "order"), keyhold.Lease(time.Hour))
		lost.Await()
		giveUp(t, attempt)

		time.Sleep(2 * requestTimeout)
		if state := inspect(t, rlock.New(c, "order")); len(state.Holders) > 0 {
			t.Fatalf("a cancelled call holds the lock: %+v", state)
		}
	})
}

// All servers are far away, and the one that refuses is the farthest.
func TestRedlockMinorityRefusesWhileTheFenceIsRaised(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		const roundTrip = 600 * time.Millisecond
		clients, links := threeServers(t, w)
		w.Start(rlock.New(clients[2], "order")).Hold()
		for i, delay := range []time.Duration{roundTrip, roundTrip, roundTrip + roundTrip/6} {
			links[i].On(sim.Key("order"), sim.DelayReply(delay))
		}
		wantErr(t, startTry(w, redlock.New(clients, "order")).Hold().Unlock(), nil)
	})
}

// The caller wakes to find both a refusal and the end of its context. Which of
// them it sees first is random, hence the rounds.
func TestRedlockCancelledAsItIsRefused(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		w.Start(rlock.New(c, "order")).Hold()
		for range 20 {
			ctx, cancel := context.WithCancel(t.Context())
			late := &hookedContext{ctx, func() {
				time.Sleep(20 * time.Millisecond)
				cancel()
			}}
			_, err := redlock.New([]*keyhold.Client{c}, "order").Lock(late)
			wantErr(t, err, context.Canceled)
		}
	})
}

// The second server is late once, and prompt from then on. That is no reason to
// wait for the third, which is silent.
func TestRedlockForgetsOneLateReply(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		links[2].Partition()
		rival := w.Start(rlock.New(clients[0], "order")).Hold()
		links[1].Once(sim.Verb("try"), sim.DelayReply(150*time.Millisecond))
		refused := links[0].On(sim.Verb("try"), sim.Count())
		attempt := w.Start(redlock.New(clients, "order"))
		awaitTimes(t, w, refused, 4)

		released := w.Now()
		wantErr(t, rival.Unlock(), nil)
		hold := attempt.Hold()
		if took := w.Now() - released; took > 200*time.Millisecond {
			t.Errorf("the grant came %v after the release", took)
		}
		wantErr(t, hold.Unlock(), nil)
	})
}

// The first waiter's lease is shorter than a round trip, so it can never win.
// That is no outage for the waiter behind it.
func TestRedlockWaiterBehindOneWhoseLeaseIsTooShort(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		rival := w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(3*time.Second))
		link.SetRoundTrip(20 * time.Millisecond)
		lock := redlock.New([]*keyhold.Client{c}, "order")
		hasty := link.On(tryFor("10"), sim.Count())
		w.Start(lock, keyhold.Lease(10*time.Millisecond))
		awaitTimes(t, w, hasty, 2)
		attempt := w.Start(lock)
		wantPending(t, attempt)

		wantErr(t, rival.Unlock(), nil)
		wantErr(t, attempt.Hold().Unlock(), nil)
	})
}

// tryFor matches the scripts that try for a lease of that many milliseconds.
func tryFor(ms string) sim.Matcher {
	return func(c sim.Command) bool {
		return slices.ContainsFunc(c.Calls(), func(call sim.Call) bool { return strings.HasPrefix(call.Order, "try "+ms+" ") })
	}
}
