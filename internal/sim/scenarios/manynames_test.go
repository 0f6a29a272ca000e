package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
)

const (
	pollsPerSecond = 5000
	waitedNames    = 11000
	// pollPeriod is 2.2 s, so a place lasts 6.6 s.
	pollPeriod = waitedNames * time.Second / pollsPerSecond
	// pollCost lets the server run fewer calls a second than there are names.
	pollCost = 100 * time.Microsecond
	// busyTrip is a round trip behind a few full scripts.
	busyTrip = 100 * time.Millisecond
)

// A wideWait is a client with a waiter on each of more names than it can poll in a second.
type wideWait struct {
	client *keyhold.Client
	link   *sim.Link
	holds  []*keyhold.Hold // of other names, on a short TTL
	queues []watchedQueue
}

// A watchedQueue is one of those names. A rival waits behind the client.
type watchedQueue struct {
	holder        *keyhold.Hold
	waiter, rival *sim.Attempt
}

func startWideWait(t *testing.T, w *sim.World, redis *sim.Service, ttl time.Duration) *wideWait {
	const watched = 20
	wide := new(wideWait)
	wide.client, wide.link = warmClient(t, redis, "wide", keyhold.WithTTL(ttl))
	wide.holds = holdMany(w, wide.client, 10)
	holder, rival := newClient(redis, "holder"), newClient(redis, "rival")
	redis.Primary().SetCallTime(pollCost)
	for i := range waitedNames {
		name := fmt.Sprint("job:", i)
		if i%(waitedNames/watched) != 0 {
			// A Redisson client's hold costs the test no script.
			redis.Primary().Do("hset", name, "00000000-0000-0000-0000-000000000000:1", "1")
			redis.Primary().Do("pexpire", name, "3600000")
			w.Start(fairlock.New(wide.client, name))
			continue
		}
		q := watchedQueue{holder: w.Start(fairlock.New(holder, name)).Hold(), waiter: w.Start(fairlock.New(wide.client, name))}
		awaitWaiters(t, w, fairlock.New(holder, name), 1)
		q.rival = w.Start(fairlock.New(rival, name))
		wide.queues = append(wide.queues, q)
	}
	return wide
}

func TestWaitersOnMoreNamesThanCanBePolledEachSecond(t *testing.T) {
	var calls tally
	bigScenario(t, sim.Config{Watch: calls.watch}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		wide := startWideWait(t, w, redis, 3*time.Second)
		time.Sleep(pollPeriod + time.Second)
		const otherCalls = 100 // a second: renewals, and the rival's polls
		if got := float64(len(calls.over(2*pollPeriod))) / (2 * pollPeriod).Seconds(); got > pollsPerSecond+otherCalls {
			t.Errorf("Redis ran %.0f calls a second, want about %d at most", got, pollsPerSecond)
		}
		wantHeld(t, wide.holds...)
		wantFreeName(t, wide.client, busyTrip)

		// No place has lapsed, and a waiter does not need its next poll to get in.
		var handedOver []*keyhold.Hold
		for i := 0; i < len(wide.queues); i += 2 {
			q := wide.queues[i]
			wantErr(t, q.holder.Unlock(), nil)
			if time.Sleep(busyTrip / 2); !q.waiter.Returned() || q.rival.Returned() {
				t.Fatalf("after the release, the first waiter is in: %v; the second: %v", q.waiter.Returned(), q.rival.Returned())
			}
			handedOver = append(handedOver, q.waiter.Hold())
		}
		wantHeld(t, handedOver...)

		// Its long places cost a queue no more than short ones, once it is dead.
		wide.link.Sever()
		for i := 1; i < len(wide.queues); i += 2 {
			wantErr(t, wide.queues[i].holder.Unlock(), nil)
		}
		died := w.Now()
		for i := 1; i < len(wide.queues); i += 2 {
			wide.queues[i].rival.Hold()
		}
		if took := w.Now() - died; took > 5*time.Second {
			t.Errorf("the dead client held a queue up for %v", took)
		}
	})
}

func TestAClientThatWaitsOnManyNamesIsNormalTwoSecondsAfterAPause(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		wide := startWideWait(t, w, redis, 9*time.Second)
		time.Sleep(time.Second)
		redis.Primary().Pause()
		time.Sleep(4 * time.Second)
		redis.Primary().Resume()
		time.Sleep(2 * time.Second)

		wantFreeName(t, wide.client, busyTrip)
		for _, q := range wide.queues {
			wantErr(t, q.holder.Unlock(), nil)
		}
		time.Sleep(busyTrip)
		for i, q := range wide.queues {
			// A place that lapsed in the pause comes back with its rank.
			if !q.waiter.Returned() || q.rival.Returned() {
				t.Fatalf("in queue %d, the first waiter is in: %v; the second: %v", i, q.waiter.Returned(), q.rival.Returned())
			}
		}
		wantHeld(t, wide.holds...)
	})
}
