package scenarios

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

// wantBurstServed makes count calls at one instant, and fails the test unless all succeed within d.
func wantBurstServed(t *testing.T, count int, d time.Duration, call func(ctx context.Context, i int) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var callers sync.WaitGroup
	failures, start := make([]error, count), make(chan struct{})
	for i := range count {
		callers.Go(func() {
			<-start
			failures[i] = call(ctx, i)
		})
	}
	time.Sleep(time.Millisecond)
	close(start)
	callers.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		t.Fatalf("%d of %d calls with %v to spare failed, the first with: %v", len(failures), count, d, failures[0])
	}
}

func lockFreeNames(c *keyhold.Client, prefix string) func(context.Context, int) error {
	return func(ctx context.Context, i int) error {
		_, err := rlock.New(c, fmt.Sprint(prefix, i)).Lock(ctx)
		return err
	}
}

func TestAFarClusterServesABurstThatHasThreeRoundTripsToSpare(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, _ *sim.Service) {
		c, links := w.NewCluster("shard", sim.Config{}).NewClient("a")
		for _, link := range links {
			link.SetRoundTrip(distant)
		}
		wantBurstServed(t, 1000, patience, lockFreeNames(c, "warm-up:"))
		time.Sleep(2 * time.Second)
		for i := range 12 {
			wantErr(t, lockFreeNames(c, "calm:")(t.Context(), i), nil)
		}
		wantBurstServed(t, 1000, 500*time.Millisecond, lockFreeNames(c, "order:"))
	})
}

func TestADistantReplicaFailsNoneOfABurstThatNeedsNoReplica(t *testing.T) {
	bigScenario(t, sim.Config{Replicas: 1, ReplicaRoundTrip: 80 * time.Millisecond}, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		allow := func(ctx context.Context, _ int) error {
			_, err := ratelimit.New(c, "api", ratelimit.Window(100_000, time.Second)).Allow(ctx)
			return err
		}
		wantErr(t, allow(t.Context(), 0), nil)
		for i := range 12 {
			wantErr(t, lockFreeNames(c, "calm:")(t.Context(), i), nil)
		}
		wantBurstServed(t, 1000, 200*time.Millisecond, allow)
	})
}

func TestAReplicaThatHungAMinuteAgoFailsNoneOfABurst(t *testing.T) {
	bigScenario(t, sim.Config{Replicas: 1}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := inTouch(t, w, redis, "a")
		redis.Replicas()[0].Lag()
		wantFailure(t, w.Start(rlock.New(c, "unlucky"), keyhold.Wait(3*time.Second)), keyhold.ErrUnavailable)
		time.Sleep(time.Second)
		redis.Replicas()[0].CatchUp()
		time.Sleep(time.Minute)
		wantBurstServed(t, 3000, 500*time.Millisecond, lockFreeNames(c, "order:"))
	})
}

// The polls need less than half of the server's time.
func TestCallsForFreeNamesCostNoWaiterItsRank(t *testing.T) {
	const names, rivalEvery, callTime = 400, 8, time.Millisecond
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, holder, rival := newClient(redis, "a"), newClient(redis, "holder"), newClient(redis, "rival")
		var holds []*keyhold.Hold
		for i := range names {
			holds = append(holds, w.Start(fairlock.New(holder, fmt.Sprint("queue:", i)), keyhold.Lease(time.Hour)).Hold())
			w.Start(fairlock.New(c, fmt.Sprint("queue:", i)))
		}
		time.Sleep(100 * time.Millisecond)
		var rivals []*sim.Attempt
		for i := 0; i < names; i += rivalEvery {
			rivals = append(rivals, w.Start(fairlock.New(rival, fmt.Sprint("queue:", i))))
			time.AfterFunc(8*time.Second, func() { _ = holds[i].Unlock() })
		}
		time.Sleep(time.Second)

		redis.Primary().SetCallTime(callTime)
		repeat(300, 9*time.Second, func(i int) {
			if hold, err := rlock.New(c, fmt.Sprint("order:", i)).Lock(t.Context()); err == nil {
				_ = hold.Unlock()
			}
		})
		redis.Primary().SetCallTime(0)
		if behind := slices.DeleteFunc(slices.Clone(rivals), (*sim.Attempt).Returned); len(behind) < len(rivals) {
			t.Errorf("%d of %d later rivals got in first", len(rivals)-len(behind), len(rivals))
		}
	})
}
