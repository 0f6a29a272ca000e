package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
)

func TestReleaseKeepsTryingForTheWholeLease(t *testing.T) {
	forKinds(t, kinds, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c, link := redis.NewClient("a", keyhold.WithTTL(2*time.Second))
		outage := link.On(sim.Verb("release"), loading)
		wantErr(t, w.Start(k.new(c, "order"), keyhold.Lease(time.Hour)).Hold().Unlock(), keyhold.ErrUnavailable)
		time.Sleep(time.Minute) // longer than the TTL, and than a place in a queue
		if taken(redis, "order") == 0 {
			t.Fatal("the lock became free during the outage")
		}

		outage.Release()
		w.Until("the lock is free", func() bool { return taken(redis, "order") == 0 })
	})
}
