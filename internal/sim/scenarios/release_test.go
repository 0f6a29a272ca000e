package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

func TestReleaseKeepsTryingForTheWholeLease(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{})
		c, link := redis.NewClient("a", keyhold.WithTTL(2*time.Second))
		outage := link.On(sim.Verb("release"), sim.Fail(sim.Loading))
		for _, lock := range []keyhold.Locker{
			rlock.New(c, "r"), fairlock.New(c, "f"), rwlock.New(c, "rw").Read(), semaphore.New(c, "s", 1),
		} {
			wantErr(t, w.Start(lock, keyhold.Lease(time.Hour)).Hold().Unlock(), keyhold.ErrUnavailable)
		}
		taken := func() int64 { return redis.Primary().Do("exists", "r", "f", "rw", "s").Int }
		time.Sleep(time.Minute) // longer than the TTL, and than a place in a queue
		if n := taken(); n != 4 {
			t.Fatalf("%d of 4 locks are taken during the outage", n)
		}

		outage.Release()
		w.Until("every lock is free", func() bool { return taken() == 0 })
	})
}
