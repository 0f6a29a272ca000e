package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/latch"
)

// The first attempts take 6 s to time out, and are part of the outage.
func TestALatchTriesASilentServerForOneTTL(t *testing.T) {
	const ttl = 6 * time.Second
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(ttl))
		link.Partition()
		defer link.Heal()
		began := w.Now()
		_, err := latch.New(c, "l").CountDown(t.Context())
		if wantErr(t, err, keyhold.ErrUnavailable); w.Now()-began > ttl+3*time.Second {
			t.Fatalf("CountDown gave up after %v, with a TTL of %v", w.Now()-began, ttl)
		}
	})
}
