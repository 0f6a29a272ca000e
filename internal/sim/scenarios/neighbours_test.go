package scenarios

import (
	"fmt"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

// coldTrip is a round trip of a nearby client that has to dial first.
const coldTrip = 2 * time.Millisecond

func wantAllowed(t *testing.T, c *keyhold.Client, bound time.Duration) {
	t.Helper()
	wantWithin(t, bound, "Allow", func() error {
		_, err := ratelimit.New(c, "api", ratelimit.Window(1000, time.Second)).Allow(t.Context())
		return err
	})
}

func TestAllowAndUnlockDoNotWaitForAHungReplica(t *testing.T) {
	const rounds = 50
	sim.RunUntraced(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{Replicas: 1})
		c, link := warmClient(t, redis, "a")
		holds := holdMany(w, c, rounds)
		redis.Replicas()[0].Pause()
		waits := link.On(sim.Named("wait"), sim.Count())
		var stuck []*sim.Attempt
		for i := range 200 {
			stuck = append(stuck, w.Start(rlock.New(c, fmt.Sprint("order:", i))))
			time.Sleep(time.Millisecond)
		}
		for _, hold := range holds {
			wantAllowed(t, c, coldTrip)
			wantWithin(t, coldTrip, "Unlock", hold.Unlock)
			time.Sleep(37 * time.Millisecond)
		}
		if waits.Times() == 0 || stuck[0].Returned() {
			t.Error("the calls to Lock did not wait for the replica")
		}
	})
}

func TestAPoolThatTheServiceHasFilledHoldsNothingUp(t *testing.T) {
	const ttl = 3 * time.Second
	for replicas := range 2 {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			sim.Run(t, func(t *testing.T, w *sim.World) {
				redis := w.NewService("redis", sim.Config{Replicas: replicas})
				c, link := redis.NewClientWith("a", func(o *goredis.Options) { o.PoolSize = 4 }, keyhold.WithTTL(ttl))
				kept := w.Start(rlock.New(c, "kept")).Hold()
				rival := w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
				go link.FillPool(3 * ttl)
				time.Sleep(coldTrip)

				wantFreeName(t, c, coldTrip)
				wantAllowed(t, c, coldTrip)
				waiter := w.Start(rlock.New(c, "order"))
				time.Sleep(2 * ttl)
				wantErr(t, rival.Unlock(), nil)
				wantWithin(t, coldTrip, "the hand-off", func() error { _, err := waiter.Result(); return err })
				wantHeld(t, kept)
				if _ = link.Redis().Ping(t.Context()); w.Now() < 3*ttl {
					t.Error("a command of the service's own got past the BLPOPs, so the pool was not full")
				}
			})
		})
	}
}
