package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestADialThatTimesOutIsNotTheCallersDeadline(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := redis.NewClientWith("a", func(o *goredis.Options) { o.DialTimeout = 20 * time.Millisecond })
		link.Partition()
		_, err := startTry(w, rlock.New(c, "order")).Result()
		if wantErr(t, err, keyhold.ErrUnavailable); errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a call whose context has no deadline failed with: %v", err)
		}
	})
}
