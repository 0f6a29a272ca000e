package main

import (
	"context"
	"errors"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/ratelimit"
)

// Both limiters are GCRA. The pace is below any machine's and the burst outlasts
// a round, so every call is allowed, and reads and writes a key that is there.
const (
	limiterPace  = 10 // a second
	limiterBurst = 1_000_000_000
)

var generous = ratelimit.GCRA(limiterPace, time.Second, limiterBurst)

var errRefused = errors.New("the limiter refused")

// limiterRow counts an allowed call as a cycle.
func limiterRow(name, title string, l load) row {
	l.shared = true
	contenders := append(l.pooled(libRedisRate, libRedisRate, redisRate), contender{libKeyhold, libKeyhold, ourLimiter})
	return row{
		name: name, title: title, runs: l.by(contenders...),
		goals: []goal{{what: "calls", metric: rate, against: []string{libRedisRate}, target: 2}},
	}
}

func ourLimiter(r route, undo *closers) (cycle, error) {
	clients, err := r.keyholds(undo)
	return limited(func(ctx context.Context, name string) (bool, error) {
		result, err := ratelimit.New(clients[0], name, generous).Allow(ctx)
		return result.Allowed, err
	}), err
}

func redisRate(clients []redis.UniversalClient) cycle {
	limiter := redis_rate.NewLimiter(clients[0])
	limit := redis_rate.Limit{Rate: limiterPace, Period: time.Second, Burst: limiterBurst}
	return limited(func(ctx context.Context, name string) (bool, error) {
		result, err := limiter.Allow(ctx, name, limit)
		return err == nil && result.Allowed == 1, err
	})
}

func limited(allow func(context.Context, string) (bool, error)) cycle {
	return func(ctx context.Context, name string, work func()) error {
		switch allowed, err := allow(ctx, name); {
		case err != nil:
			return err
		case !allowed:
			return errRefused
		}
		work()
		return nil
	}
}
