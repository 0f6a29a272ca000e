package transport

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/keyhold-go/keyhold/internal/health"
)

// This file keeps the state of the application's connection pool from delaying a lock.

const (
	// reserveSize is more than the groups that a node can have in flight.
	reserveSize = 128
	// crowdedFor covers the gaps in which a blocking command is about to be sent again.
	crowdedFor = time.Second
	// reserveLinger is how long the reserve's connections outlast their last use.
	reserveLinger = 30 * time.Second
	// sweepEvery bounds how often failed calls start a sweep.
	sweepEvery = time.Second
	// sweepTimeout is short, since a silent connection keeps its turn in the pool until it
	// is given up.
	sweepTimeout = 600 * time.Millisecond
)

// A pool sends a node's commands. It uses the application's connections while at least
// half of them are free, and otherwise a reserve, so that neither can starve the other.
type pool struct {
	t   *Transport
	rdb redis.UniversalClient

	mu                         sync.Mutex    // guards the fields below
	reserve                    *redis.Client // nil until it is needed
	users                      int           // of the reserve
	crowdedAt, usedAt, sweptAt time.Time
	linger                     *time.Timer
}

// A sender is the part of a Redis client that makes round trips.
type sender interface {
	Process(ctx context.Context, cmd redis.Cmder) error
	Pipeline() redis.Pipeliner
}

// use calls f with where its round trips should go. A timeout of 0 is the client's own,
// which a wrapper always keeps.
func (p *pool) use(timeout time.Duration, f func(sender)) {
	client, ok := p.rdb.(*redis.Client)
	if !ok {
		f(pipelined{p.rdb})
		return
	}
	reserve := p.borrow(client)
	if reserve == nil {
		f(within(client, timeout))
		return
	}
	defer p.giveBack()
	// A Conn has the application's hooks. The last one diverts, so it takes no connection.
	hooked := client.Conn()
	hooked.AddHook(divert{within(reserve, timeout)})
	f(hooked)
}

func within(client *redis.Client, timeout time.Duration) *redis.Client {
	if timeout == 0 {
		return client
	}
	return client.WithTimeout(timeout)
}

// borrow returns the reserve, or nil if the client's own pool has room.
func (p *pool) borrow(client *redis.Client) *redis.Client {
	options, stats, now := client.Options(), client.PoolStats(), time.Now()
	busy := int(stats.TotalConns) - int(stats.IdleConns) + int(stats.PendingRequests)
	p.mu.Lock()
	defer p.mu.Unlock()
	if 2*busy >= min(options.PoolSize, cmp.Or(options.MaxActiveConns, options.PoolSize)) {
		p.crowdedAt = now
	} else if now.Sub(p.crowdedAt) >= crowdedFor {
		return nil
	}
	if p.reserve == nil {
		p.reserve, p.linger = p.newReserve(client), time.AfterFunc(reserveLinger, p.closeIfIdle)
	}
	p.users++
	return p.reserve
}

func (p *pool) newReserve(like *redis.Client) *redis.Client {
	options := optionsLike(like)
	options.PoolSize, options.MaxActiveConns, options.MaxIdleConns, options.MaxConcurrentDials = reserveSize, 0, 0, 0
	// It shares none of the client's caches and notifications, which may begin with a DNS lookup.
	options.Protocol, options.MaintNotificationsConfig = 2, noNotifications()
	if p.t.reach == health.Failover {
		// At a failover go-redis closes only its own connections. A new one asks the Sentinels.
		options.ConnMaxLifetime, options.ConnMaxLifetimeJitter = time.Second+8*p.t.Latency(), 0
	}
	return redis.NewClient(options)
}

func noNotifications() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// optionsLike returns options for a second client, which dials only when it is used.
func optionsLike(client *redis.Client) *redis.Options {
	options := *client.Options()
	options.MinIdleConns, options.PushNotificationProcessor = 0, nil
	return &options
}

func (p *pool) giveBack() {
	p.mu.Lock()
	p.users, p.usedAt = p.users-1, time.Now()
	p.mu.Unlock()
	if p.t.closed.Load() {
		p.closeIfIdle()
	}
}

func (p *pool) closeIfIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch closed := p.t.closed.Load(); {
	case p.reserve == nil:
	case p.users == 0 && (closed || time.Since(p.usedAt) >= reserveLinger):
		p.linger.Stop()
		_ = p.reserve.Close() // nothing is on it
		p.reserve = nil
	default:
		p.linger.Reset(reserveLinger)
	}
}

// pipelined sends even one command as a pipeline. A wrapper must not be bypassed by a
// reserve, but the newer versions of go-redis have a second pool for pipelines.
type pipelined struct{ sender }

func (p pipelined) Process(ctx context.Context, cmd redis.Cmder) error {
	return exec(ctx, p.sender, []redis.Cmder{cmd})
}

// divert is a [redis.Hook] that sends commands to another client.
type divert struct{ to *redis.Client }

func (divert) DialHook(next redis.DialHook) redis.DialHook { return next }

func (d divert) ProcessHook(redis.ProcessHook) redis.ProcessHook { return d.to.Process }

func (d divert) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error { return exec(ctx, d.to, commands) }
}

// suspect follows a round trip that broke or is overdue. Whatever ended its connection,
// such as a gateway that forgets idle ones, has probably ended the others too.
func (p *pool) suspect() {
	p.mu.Lock()
	due := time.Since(p.sweptAt) >= sweepEvery
	p.mu.Unlock()
	if due && !p.t.closed.Load() {
		p.sweep()
	}
}

// sweep pings over each idle connection, side by side, and returns at once. go-redis finds
// a connection dead only by using it, unless the kernel has seen it closed and it has no TLS.
func (p *pool) sweep() {
	timeout := max(sweepTimeout, 3*p.t.Latency())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweptAt = time.Now()
	if client, ok := p.rdb.(*redis.Client); ok {
		pingIdle(client.WithTimeout(timeout))
	} else {
		pingIdle(p.rdb)
	}
	if p.reserve != nil {
		pingIdle(p.reserve.WithTimeout(timeout))
	}
}

func pingIdle(rdb redis.UniversalClient) {
	stats := rdb.PoolStats()
	for range stats.IdleConns {
		go Ask(rdb, "ping")
	}
	// Pipelines have a pool of their own, which the oldest supported go-redis does not know.
	if second := reflect.ValueOf(*stats).FieldByName("PipelineStats"); second.IsValid() && !second.IsNil() {
		for range second.Elem().FieldByName("IdleConns").Uint() {
			go pipeline(rdb, []redis.Cmder{command("ping")})
		}
	}
}
