package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/keyhold-go/keyhold"
)

const (
	libKeyhold     = "keyhold"
	libRedsync     = "redsync"
	libRedislock   = "redislock"
	libRueidislock = "rueidislock"
	libRedisRate   = "redis_rate"
	libPing        = "two PINGs" // a yardstick, which always runs
)

var (
	lockPeers = []string{libRedsync, libRedislock, libRueidislock}
	libraries = slices.Concat([]string{libKeyhold}, lockPeers, []string{libRedisRate})
)

const undelayed = libRueidislock + ", no flush delay"

// lease is keyhold's default, and what every peer is given.
const lease = 30 * time.Second

// busy reports whether err is a library's way to say that the lock is taken.
func busy(err error) bool {
	var taken *redsync.ErrTaken
	return errors.As(err, &taken) || errors.Is(err, redsync.ErrFailed) ||
		errors.Is(err, keyhold.ErrBusy) || errors.Is(err, redislock.ErrNotObtained) || errors.Is(err, rueidislock.ErrNotLocked)
}

// crowded reports whether one client's goroutines outnumber go-redis's default pool.
func (l load) crowded() bool {
	return l.goroutines/max(l.clients, 1) > 10*runtime.GOMAXPROCS(0)
}

// pooled configures a peer with the default pool and, if that could be too
// small, with a connection for each goroutine as well, up to 256.
func (l load) pooled(lib, label string, connect func([]redis.UniversalClient) cycle) []contender {
	with := func(label string, pool int) contender {
		return contender{lib, label, func(r route, undo *closers) (cycle, error) {
			clients := r.dial(undo, pool)
			for _, rdb := range clients {
				if err := fillPool(rdb, pool); err != nil {
					return nil, err
				}
			}
			return connect(clients), nil
		}}
	}
	contenders := []contender{with(label, 0)}
	if l.crowded() {
		pool := min(l.goroutines/max(l.clients, 1), 256)
		contenders = append(contenders, with(fmt.Sprintf("%s, pool %d", label, pool), pool))
	}
	return contenders
}

// fillPool opens n connections to each primary, so that no round pays for dialling them.
func fillPool(rdb redis.UniversalClient, n int) error {
	fill := func(ctx context.Context, node *redis.Client) error {
		for range n {
			conn := node.Conn()
			defer conn.Close() // back to the pool, once all are open
			if err := conn.Ping(ctx).Err(); err != nil {
				return err
			}
		}
		return nil
	}
	if shards, ok := rdb.(*redis.ClusterClient); ok {
		return shards.ForEachMaster(context.Background(), fill)
	}
	return fill(context.Background(), rdb.(*redis.Client))
}

// versus returns the runs of keyhold and of each configuration of the three peers.
func (l load) versus(o ours) []run {
	contenders := slices.Concat(
		[]contender{o.contender()},
		l.redsyncs(libRedsync, o.call),
		l.redislocks(o.call, 1),
		[]contender{rueidislocks(undelayed, o.call, 0)},
	)
	if l.crowded() {
		// rueidis has no pool to enlarge. A flush delay makes its writes fewer and larger.
		contenders = append(contenders, rueidislocks(libRueidislock+", flush delay", o.call, 20*time.Microsecond))
	}
	return l.by(contenders...)
}

func (l load) redsyncs(label string, how call, extra ...redsync.Option) []contender {
	options := append([]redsync.Option{redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt32)}, extra...)
	lock := (*redsync.Mutex).LockContext
	if how == callTryLock {
		lock = (*redsync.Mutex).TryLockContext
	}
	return l.pooled(libRedsync, label, func(clients []redis.UniversalClient) cycle {
		var pools []redsyncredis.Pool
		for _, rdb := range clients {
			pools = append(pools, goredis.NewPool(rdb))
		}
		rs := redsync.New(pools...)
		return func(ctx context.Context, name string, work func()) error {
			mu := rs.NewMutex(name, options...)
			if err := lock(mu, ctx); err != nil {
				return err
			}
			work()
			if ok, err := mu.Unlock(); !ok {
				return errors.Join(errors.New("not unlocked"), err)
			}
			return nil
		}
	})
}

// redislocks uses ObtainMulti for more than one name.
func (l load) redislocks(how call, names int) []contender {
	return l.redislocksEvery(100*time.Millisecond, libRedislock, how, names)
}

func (l load) redislocksEvery(retry time.Duration, label string, how call, names int) []contender {
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
	if how == callTryLock {
		options = nil
	}
	return l.pooled(libRedislock, label, func(clients []redis.UniversalClient) cycle {
		client := redislock.New(clients[0])
		return func(ctx context.Context, name string, work func()) error {
			var lock *redislock.Lock
			var err error
			if names == 1 {
				lock, err = client.Obtain(ctx, name, lease, options)
			} else {
				lock, err = client.ObtainMulti(ctx, partNames(name, names), lease, options)
			}
			if err != nil {
				return err
			}
			work()
			return lock.Release(context.Background())
		}
	})
}

func rueidislocks(label string, how call, flushDelay time.Duration) contender {
	return contender{libRueidislock, label, func(r route, undo *closers) (cycle, error) {
		locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   rueidis.ClientOption{InitAddress: r[0], MaxFlushDelay: flushDelay},
			KeyMajority:    1,
			KeyValidity:    lease,
			NoLoopTracking: true,
			// By default a reply slower than 20 ms is given up, and its caller may never be woken.
			TryNextAfter: 5 * time.Second,
		})
		if err != nil {
			return nil, err
		}
		undo.add(locker.Close)
		lock := locker.WithContext
		if how == callTryLock {
			lock = locker.TryWithContext
		}
		return func(ctx context.Context, name string, work func()) error {
			_, unlock, err := lock(ctx, name)
			if err != nil {
				return err
			}
			work()
			unlock()
			return nil
		}, nil
	}}
}
