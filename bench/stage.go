package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// farDelay is what a far link adds in each direction.
const farDelay = time.Millisecond

// A deployer starts a row's servers. Only redlock has more than one deployment.
type deployer func(context.Context, *testenv.Env) ([]testenv.Deployment, error)

func servers(n int) deployer {
	return func(ctx context.Context, env *testenv.Env) ([]testenv.Deployment, error) {
		started, err := env.StartServers(ctx, n)
		deployments := make([]testenv.Deployment, len(started))
		for i, server := range started {
			deployments[i] = server
		}
		return deployments, err
	}
}

func replicated(ctx context.Context, env *testenv.Env) ([]testenv.Deployment, error) {
	d, err := env.StartReplicated(ctx, testenv.ReplicaConfig{Replicas: 1})
	return []testenv.Deployment{d}, err
}

func cluster(ctx context.Context, env *testenv.Env) ([]testenv.Deployment, error) {
	d, err := env.StartCluster(ctx)
	return []testenv.Deployment{d}, err
}

// A stage is a row's servers, and the terms of the run that has them.
type stage struct {
	deployments []testenv.Deployment
	primaries   []*testenv.Server
	round       time.Duration
	profile     profile
}

func newStage(ctx context.Context, env *testenv.Env, deploy deployer) (*stage, error) {
	if deploy == nil {
		deploy = servers(1)
	}
	deployments, err := deploy(ctx, env)
	if err != nil {
		return nil, err
	}
	st := &stage{deployments: deployments}
	for _, d := range deployments {
		primaries, err := d.Primaries(ctx)
		if err != nil {
			st.close()
			return nil, err
		}
		st.primaries = append(st.primaries, primaries...)
	}
	return st, nil
}

func (st *stage) close() {
	for _, d := range st.deployments {
		d.Close()
	}
}

func (st *stage) flush(ctx context.Context) error {
	for _, server := range st.primaries {
		if err := server.Admin().FlushAll(ctx).Err(); err != nil {
			return fmt.Errorf("emptying %s: %w", server.Addr(), err)
		}
	}
	return nil
}

// A route is the addresses of each deployment, as a client is to dial them.
type route [][]string

func (st *stage) route() route {
	r := make(route, len(st.deployments))
	for i, d := range st.deployments {
		r[i] = d.Options().Addrs
	}
	return r
}

// divert puts a proxy before the first server, for the caller to close.
func (r route) divert(delay time.Duration) (*faultproxy.Proxy, error) {
	proxy, err := faultproxy.StartOpaque(r[0][0])
	if err != nil {
		return nil, err
	}
	proxy.SetDelay(delay)
	r[0] = []string{proxy.Addr()}
	return proxy, nil
}

// dial returns a go-redis client of each deployment. A pool of 0 is the default.
func (r route) dial(c *closers, pool int) []redis.UniversalClient {
	clients := make([]redis.UniversalClient, len(r))
	for i, addrs := range r {
		clients[i] = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs, PoolSize: pool})
		c.add(func() { clients[i].Close() })
	}
	return clients
}

// closers undo a run's set-up, last first.
type closers []func()

func (c *closers) add(f func()) { *c = append(*c, f) }

func (c *closers) close() {
	for i := len(*c) - 1; i >= 0; i-- {
		(*c)[i]()
	}
}
