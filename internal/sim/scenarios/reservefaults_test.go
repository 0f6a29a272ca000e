package scenarios

import (
	"context"
	"reflect"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

const smallPool = 8

// oneSmallPool gives pipelines no pool of their own, as in the oldest supported go-redis.
func oneSmallPool(o *goredis.Options) {
	o.PoolSize = smallPool
	if field := reflect.ValueOf(o).Elem().FieldByName("PipelinePoolSize"); field.IsValid() {
		field.SetInt(-1)
	}
}

func TestAHoldIsKeptOverThePoolsLastConnectionOnceTheReserveCannotDial(t *testing.T) {
	const ttl = 3 * time.Second
	sim.Run(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{Replicas: 1, Sentinels: 3})
		c, link := redis.NewClientWith("a", oneSmallPool, keyhold.WithTTL(ttl))
		link.FillPool(time.Second)
		hold := w.Start(rlock.New(c, "order")).Hold()
		for range smallPool - 1 {
			go link.Redis().BLPop(context.Background(), 3*ttl, "jobs")
		}
		time.Sleep(ttl)

		for _, sentinel := range redis.Sentinels() {
			sentinel.Crash()
		}
		time.Sleep(ttl)
		wantErr(t, link.Redis().Ping(t.Context()).Err(), nil)
		time.Sleep(ttl + time.Second)
		wantHeld(t, hold)
	})
}
