package scenarios

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

const distant = 150 * time.Millisecond

// distantClient returns a client that has measured its link.
func distantClient(t *testing.T, redis *sim.Service) (*keyhold.Client, *sim.Link) {
	t.Helper()
	c, link := redis.NewClient("a")
	link.SetRoundTrip(distant)
	for range 2 {
		inspect(t, rlock.New(c, "warm-up"))
	}
	return c, link
}

// A group of renewals is the first to meet the dead connections, and fails in no time.
func TestManyFarHoldersHearOfANewServerWithinThePauseWhileTheirRenewalsAreDue(t *testing.T) {
	const count, beforeRenewals = 10000, 9450 * time.Millisecond
	for name, c := range map[string]struct {
		config sim.Config
		fault  func(*sim.Service)
	}{
		"empty restart": {sim.Config{}, func(redis *sim.Service) { restartEmpty(redis.Primary(), 0) }},
		"failover": {sim.Config{Replicas: 1, Sentinels: 3}, func(redis *sim.Service) {
			redis.Failover(redis.Replicas()[0])
			for i := range count {
				redis.Primary().Do("del", fmt.Sprint("held:", i))
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			bigScenario(t, c.config, func(t *testing.T, w *sim.World, redis *sim.Service) {
				holder, _ := distantClient(t, redis)
				began := w.Now()
				holds := holdMany(w, holder, count)
				time.Sleep(began + beforeRenewals - w.Now())

				c.fault(redis)
				began = w.Now()
				for _, hold := range holds {
					wantLostWithin(t, hold, patience)
				}
				if took := w.Now() - began; took > pause {
					t.Errorf("the last holder heard after %v", took)
				}
			})
		})
	}
}

func TestResetsOfItsConnectionsCostAFarClientFewCalls(t *testing.T) {
	const rate, resets, resetEvery = 2000, 4, 3100 * time.Millisecond
	bigScenario(t, sim.Config{}, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		c, link := distantClient(t, redis)
		for i := range resets {
			time.AfterFunc(time.Duration(i+1)*resetEvery, link.Cut)
		}
		var failed atomic.Int64
		offer(rate, (resets+1)*resetEvery, func(i int) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if hold, err := rlock.New(c, fmt.Sprint("order:", i)).Lock(ctx); err != nil {
				failed.Add(1)
			} else {
				_ = hold.Unlock()
			}
		})
		if inFlight := int64(resets * rate * distant / time.Second); failed.Load() > inFlight {
			t.Errorf("%d calls failed, and only %d were on the wire", failed.Load(), inFlight)
		}
	})
}
