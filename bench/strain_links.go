package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// These strains take away the connections or the replica that calls depend on.

// requests is a probe of the limiter's middleware, which counts its 503s.
func requests(c *keyhold.Client, unavailable *float64) probe {
	handler := ratelimit.Middleware(c, "api", generous)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return func(ctx context.Context) error {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		switch response.Code {
		case http.StatusServiceUnavailable:
			*unavailable++
		case http.StatusOK:
		default:
			return fmt.Errorf("the middleware answered %d", response.Code)
		}
		return ctx.Err()
	}
}

var refusals = &metric{name: "503s", format: number}

func blpopStrain(round time.Duration) strain {
	const pool = 20
	slowestUnlock := &metric{name: "slowest Unlock of a hold from before", format: seconds}
	request := newComparison("a request through the limiter")
	return strain{
		name: "blpop", size: pool, title: "%s goroutines of the service fill its go-redis pool with BLPOPs",
		goals: slices.Concat([]goal{{metric: slowestUnlock, target: 0.1}}, request.goals(0.1), []goal{{metric: refusals, target: 0}}),
		measure: func(ctx context.Context, t *trial) error {
			size := min(pool, t.n)
			rdb := t.route().dial(&t.undo, size)[0]
			calm, calmErr := t.client(ctx, 0)
			client, err := newClient(rdb, &t.undo)
			if err := errors.Join(calmErr, err); err != nil {
				return err
			}
			holds, err := takeAll(ctx, client, partNames("lock:job", 3))
			if err != nil {
				return err
			}
			t.spawn(ctx, t.n, func(ctx context.Context, _ int) {
				for ctx.Err() == nil {
					rdb.BLPop(ctx, 3*time.Second, "jobs") // nothing comes, and the service asks again
				}
			})
			if err := await(ctx, "the pool to fill", func() (bool, error) {
				info, err := t.primaries[0].Info(ctx, "clients")
				return info["blocked_clients"] == fmt.Sprint(size), err
			}); err != nil {
				return err
			}
			var slowest, unavailable float64
			for _, hold := range holds {
				took, err := timed(hold.Unlock)
				if err != nil && !errors.Is(err, keyhold.ErrUnavailable) { // which is an Unlock that stopped waiting
					return err
				}
				slowest = max(slowest, took)
			}
			t.values[slowestUnlock] = slowest
			err = t.compare(ctx, request, 2*round, requests(calm, &unavailable), requests(client, &unavailable))
			return t.record(refusals)(unavailable, err)
		},
	}
}

func forgottenStrain() strain {
	const asked = 12
	tryTime := &metric{name: "TryLock", format: seconds}
	return strain{
		name: "forgotten", size: 10, title: "A gateway forgets %s idle connections",
		goals: []goal{
			{metric: lockTime, target: 5},
			{metric: tryTime, target: 5},
			{what: fmt.Sprintf("503s in %d requests", asked), metric: refusals, target: 1},
		},
		measure: func(ctx context.Context, t *trial) error {
			// Each kind of call is the first on a client of its own.
			var clients [3]*keyhold.Client
			for i := range clients {
				var err error
				if clients[i], err = t.forgottenClient(ctx); err != nil {
					return err
				}
			}
			var got [3]float64
			var errs [3]error
			var all sync.WaitGroup
			for i, how := range []call{callLock, callTryLock} {
				all.Go(func() { got[i], errs[i] = freeCycleBy(how, clients[i]).time(ctx) })
			}
			request := requests(clients[2], &got[2])
			for i := 0; i < asked && errs[2] == nil; i++ {
				errs[2] = request(ctx)
			}
			all.Wait()
			return errors.Join(t.record(lockTime)(got[0], errs[0]), t.record(tryTime)(got[1], errs[1]), t.record(refusals)(got[2], errs[2]))
		},
	}
}

// forgottenClient returns a client whose idle connections have gone silent. New ones work.
func (t *trial) forgottenClient(ctx context.Context) (*keyhold.Client, error) {
	_, gateway, err := t.diverted()
	if err != nil {
		return nil, err
	}
	var forgot atomic.Bool
	rdb := redis.NewClient(&redis.Options{
		Addr: t.primaries[0].Addr(), PoolSize: 2 * t.n,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !forgot.Load() {
				addr = gateway.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	})
	t.undo.add(func() { rdb.Close() })
	client, err := newClient(rdb, &t.undo)
	if err != nil {
		return nil, err
	}
	err = errors.Join(freeCycle(client)(ctx), fillPool(rdb, t.n))
	forgot.Store(true)
	gateway.BlackHole()
	t.undo.add(gateway.Cut) // or closing the client would wait for the silent connections
	return client, err
}

func replicaStrain(round time.Duration) strain {
	allow := newComparison("Allow")
	allowOn := func(c *keyhold.Client) probe {
		return func(ctx context.Context) error {
			_, err := ratelimit.New(c, "api", generous).Allow(ctx)
			return err
		}
	}
	return strain{
		name: "replica", size: 20, deploy: replicated, title: "A replica hangs, and %s Locks wait for it",
		goals: allow.goals(0.1),
		measure: func(ctx context.Context, t *trial) error {
			calm, calmErr := t.client(ctx, 0)
			client, err := t.client(ctx, 0, keyhold.WithReplicaAcks(1))
			if err := errors.Join(calmErr, err); err != nil {
				return err
			}
			servers := t.deployments[0].Servers()
			replica := servers[slices.IndexFunc(servers, func(s *testenv.Server) bool { return s != t.primaries[0] })]
			if err := replica.Pause(ctx); err != nil {
				return err
			}
			var granted atomic.Bool
			t.spawn(ctx, t.n, func(ctx context.Context, _ int) {
				if freeCycle(client)(ctx) == nil {
					granted.Store(true)
				}
			})
			if err = pause(ctx, round/4); err == nil {
				err = t.compare(ctx, allow, 2*round, allowOn(calm), allowOn(client))
			}
			if granted.Load() {
				err = errors.New("a Lock did not wait for the replica")
			}
			return errors.Join(err, replica.Resume(context.WithoutCancel(ctx)))
		},
	}
}
