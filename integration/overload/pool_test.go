package overload

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
)

const poolSize = 4

// fillPool blocks every connection of rdb's pool, or of each primary's, until the
// test ends. So every call that waits for the pool counts as one of its timeouts.
func fillPool(t *testing.T, d testenv.Deployment, rdb redis.UniversalClient, clientName string) {
	primaries, err := d.Primaries(t.Context())
	rig.Is(t, err, nil)
	for _, primary := range primaries {
		list := listOn(t, d, primary)
		var workers sync.WaitGroup
		for range poolSize {
			workers.Go(func() { rdb.BLPop(context.Background(), 5*time.Minute, list) })
		}
		t.Cleanup(func() {
			rig.Is(t, primary.Admin().RPush(context.Background(), list, make([]string, poolSize)).Err(), nil)
			workers.Wait()
		})
		rig.Eventually(t, "the BLPOPs have every connection", func() bool {
			blocked := 0
			for client := range strings.Lines(primary.Admin().ClientList(t.Context()).Val()) {
				if strings.Contains(client, "name="+clientName) && strings.Contains(client, "cmd=blpop") {
					blocked++
				}
			}
			return blocked == poolSize
		})
	}
}

func listOn(t *testing.T, d testenv.Deployment, primary *testenv.Server) (list string) {
	rig.Eventually(t, "a key belongs to that primary", func() bool {
		list = rig.Name()
		owner, err := d.PrimaryFor(t.Context(), list)
		return err == nil && owner == primary
	})
	return list
}

func addHook(rdb redis.UniversalClient, hook redis.Hook) {
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
	} else {
		rdb.AddHook(hook)
	}
}

func TestAPoolFullOfTheServicesBLPOPsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			d, clientName, hooked := testenv.Shared(t, topology), uuid.NewString(), rig.Name()
			rdb := testenv.Client(t, d, func(o *redis.UniversalOptions) { o.PoolSize, o.ClientName = poolSize, clientName })
			var releases atomic.Int64
			addHook(rdb, tripHook(func(trip []redis.Cmder) {
				if mentions(trip, hooked) && mentions(trip, "release ") {
					releases.Add(1)
				}
			}))
			c := rig.On(t, rdb, keyhold.WithTTL(shortTTL))
			before := rig.Lock(t.Context(), t, rlock.New(c, hooked))
			fillPool(t, d, rdb, clientName)

			rig.Is(t, before.Unlock(), nil)
			if releases.Load() == 0 {
				t.Error("the service's hook did not see the release")
			}
			for _, kind := range rig.Kinds {
				rig.Is(t, rig.Lock(t.Context(), t, kind.New(c, rig.Name())).Unlock(), nil)
			}
			during := rig.Lock(t.Context(), t, rlock.New(c, rig.Name()))
			renewed := during.ValidUntil().Add(shortTTL / 6)
			rig.Eventually(t, "the hold is renewed or lost", func() bool { return during.ValidUntil().After(renewed) || during.Err() != nil })
			rig.Is(t, during.Unlock(), nil)
			if timeouts := rdb.PoolStats().Timeouts; timeouts > 0 {
				t.Fatalf("%d calls waited for the service's pool", timeouts)
			}
			rig.AtBest(t, "requests that got a 503", 0, func() int { return refusedRequests(c, 20) })
		})
	}
}

const idleConnections = 10

// behindAForgetfulGateway returns a client whose idle connections are all silent,
// while new ones work.
func behindAForgetfulGateway(t *testing.T) *keyhold.Client {
	rdb, proxy := testenv.ProxiedClient(t, testenv.Shared(t, testenv.SingleTopology), func(o *redis.UniversalOptions) {
		o.PoolSize = 4 * idleConnections
	})
	c := rig.On(t, rdb)
	rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
	rig.Eventually(t, "a request has passed", func() bool { return refusedRequests(c, 1) == 0 })
	// The newest go-redis has a second pool, for pipelines.
	var burst sync.WaitGroup
	for range idleConnections {
		burst.Go(func() { rdb.BLPop(t.Context(), time.Second, rig.Name()) })
		burst.Go(func() {
			pipe := rdb.Pipeline()
			pipe.BLPop(t.Context(), time.Second, rig.Name())
			_, _ = pipe.Exec(t.Context()) // the list stays empty
		})
	}
	burst.Wait()
	if forgotten := proxy.BlackHoleOpen(); forgotten < idleConnections {
		t.Fatalf("the client had only %d connections", forgotten)
	}
	return c
}

func TestIdleConnectionsThatAGatewayForgotCostOneTimeoutInAll(t *testing.T) {
	t.Parallel()
	for name, take := range map[string]func(keyhold.Locker, context.Context, ...keyhold.Option) (*keyhold.Hold, error){
		"Lock": keyhold.Locker.Lock, "TryLock": keyhold.Locker.TryLock,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig.AtBest(t, "the time of "+name, 5*time.Second, func() time.Duration {
				lock := rlock.New(behindAForgetfulGateway(t), rig.Name())
				ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
				defer cancel()
				began := time.Now()
				hold, err := take(lock, ctx)
				took := time.Since(began)
				rig.Is(t, err, nil)
				rig.Is(t, hold.Unlock(), nil)
				return took
			})
		})
	}
	t.Run("middleware", func(t *testing.T) {
		t.Parallel()
		rig.AtBest(t, "requests that got a 503", 1, func() int { return refusedRequests(behindAForgetfulGateway(t), 2*idleConnections) })
	})
}
