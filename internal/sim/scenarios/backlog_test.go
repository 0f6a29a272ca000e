package scenarios

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestAFloodOfCallsThatTimeOutLosesNoHoldAndIsOverInTwoSeconds(t *testing.T) {
	const ttl = 3 * time.Second
	var calls tally
	bigScenario(t, sim.Config{Watch: calls.watch}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(ttl))
		link.SetRoundTrip(farLink)
		holds := holdMany(w, c, 10)
		var names atomic.Int64
		repeat(2000, ttl+time.Second, func(int) {
			if _, err := byDeadline.lock(t.Context(), rlock.New(c, fmt.Sprint("flood:", names.Add(1))), farLink/2); err == nil {
				t.Error("Lock returned a hold in half a round trip")
			}
			time.Sleep(time.Millisecond) // or a call that fails at once would stop the clock
		})
		time.Sleep(2 * time.Second)
		wantHeld(t, holds...)

		after := calls.during(func() { wantFreeName(t, c, farLink) })
		if i := slices.IndexFunc(after, func(c sim.Call) bool { return strings.HasPrefix(c.Key, "flood:") }); i >= 0 {
			t.Errorf("two seconds after the flood, Redis still ran %v", after[i])
		}
		redis.Primary().Look(func(view sim.View) {
			if keys := view.Keys(); slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "flood:") }) {
				t.Error("a lock of the flood's is still taken")
			}
		})
	})
}

func TestManyHoldsOnAFarLinkAreKeptAndTheirRenewalsDoNotPileUp(t *testing.T) {
	const count, ttl, rounds = 6000, 3 * time.Second, 3
	var calls tally
	bigScenario(t, sim.Config{Watch: calls.watch}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(ttl))
		holds := holdMany(w, c, count)
		link.SetRoundTrip(farLink)
		// While the client dials and measures the slower link, renewals are late and are sent again.
		time.Sleep(ttl)
		renewals := len(calls.over(rounds * ttl / 3))
		wantHeld(t, holds...)
		// A renewal may go a tenth early, to travel with others.
		if due := rounds * count; renewals > due*10/9 {
			t.Errorf("Redis ran %d renewals where %d were due", renewals, due)
		}
	})
}

// A grant that came by message lasts 3 s at most, and the other holds have 20 s left.
func TestAHandedOverHoldIsRenewedAheadOfABacklogOfOtherRenewals(t *testing.T) {
	const count, callTime, renewalDue = 10000, 500 * time.Microsecond, 10 * time.Second
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		holds := holdMany(w, c, count)
		rival := w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
		time.Sleep(renewalDue - 2*time.Second)
		waiter := w.Start(rlock.New(c, "order"))
		redis.Primary().SetCallTime(callTime)
		time.Sleep(2*time.Second + 10*time.Millisecond)

		wantErr(t, rival.Unlock(), nil)
		handedOver := waiter.Hold()
		time.Sleep(count*callTime + time.Second)
		wantHeld(t, handedOver)
		wantHeld(t, holds...)
	})
}

func TestACallWhoseCallerHasLeftIsNeverSent(t *testing.T) {
	var left atomic.Int64
	watch := func(command sim.Command, _ sim.View) {
		if slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, "abandoned") }) && command[0] == "evalsha" {
			left.Add(1)
		}
	}
	bigScenario(t, sim.Config{Watch: watch}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		limiter := func(name string) *ratelimit.Limiter { return ratelimit.New(c, name, ratelimit.Window(1, time.Second)) }
		_, err := limiter("warm-up").Allow(t.Context())
		wantErr(t, err, nil)
		redis.Primary().Pause()
		var backlog []*sim.Attempt
		for i := range 2000 {
			backlog = append(backlog, w.Start(rlock.New(c, fmt.Sprint("order:", i))))
		}

		for _, k := range kinds {
			giveUp(t, w.Start(k.new(c, "abandoned:"+k.name)))
			giveUp(t, startTry(w, k.new(c, "abandoned:try:"+k.name)))
		}
		giveUp(t, w.StartCall(func(ctx context.Context) (*keyhold.Hold, error) {
			_, err := limiter("abandoned").Allow(ctx)
			return nil, err
		}))
		redis.Primary().Resume()
		for _, attempt := range backlog {
			attempt.Hold()
		}
		if time.Sleep(time.Second); left.Load() > 0 {
			t.Errorf("Redis ran %d scripts for callers that had left", left.Load())
		}
	})
}
