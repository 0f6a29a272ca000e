package transport

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file keeps the state of the application's connection pool from delaying a lock.

const (
	// fullFor covers the gaps in which a blocking command is about to be sent again.
	fullFor = time.Second
	// pipelinePoolSize is go-redis's default.
	pipelinePoolSize = 10
	// sweepEvery bounds how often failed calls start a sweep.
	sweepEvery = time.Second
	// sweepTimeout is short, since a silent connection keeps its turn in the pool until it
	// is given up.
	sweepTimeout = 600 * time.Millisecond
)

// A pool sends a node's commands over the application's connections, or over a reserve
// while those are all taken.
type pool struct {
	t       *Transport
	rdb     redis.UniversalClient
	reserve reserve // unused if rdb is a wrapper, which must not be bypassed

	mu              sync.Mutex // guards the fields below
	fullAt, sweptAt time.Time
}

func newPool(t *Transport, rdb redis.UniversalClient) *pool {
	app, _ := rdb.(*redis.Client)
	return &pool{t: t, rdb: rdb, reserve: reserve{t: t, app: app}}
}

// A sender is the part of a Redis client that makes round trips.
type sender interface {
	Process(ctx context.Context, cmd redis.Cmder) error
	Pipeline() redis.Pipeliner
}

// use calls f with where its round trips should go. A timeout of 0 is the client's own,
// which a wrapper always keeps.
func (p *pool) use(timeout time.Duration, f func(sender)) {
	app := p.reserve.app
	if app == nil {
		f(pipelined{p.rdb})
		return
	}
	options, stats := app.Options(), app.PoolStats()
	size := min(options.PoolSize, cmp.Or(options.MaxActiveConns, options.PoolSize))
	free := size - taken(stats)
	if full := p.staysFull(free <= min(size/4, 1)); !full && 2*free > size {
		f(within(app, timeout))
		return
	} else if full && !pipelinesHaveRoom(options, stats) {
		if reserve := p.reserve.borrow(free <= 0); reserve != nil {
			defer p.reserve.giveBack()
			f(p.reserve.withHooks(within(reserve, timeout)))
			return
		}
	}
	f(pipelined{within(app, timeout)})
}

func (p *pool) staysFull(full bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if full {
		p.fullAt = time.Now()
	} else if !p.fullAt.IsZero() && time.Since(p.fullAt) >= fullFor {
		p.fullAt = time.Time{}
	}
	return !p.fullAt.IsZero()
}

func within(client *redis.Client, timeout time.Duration) *redis.Client {
	if timeout == 0 || client.Options().ReadTimeout < 0 { // the connections may take no deadline
		return client
	}
	return client.WithTimeout(timeout)
}

func taken(stats *redis.PoolStats) int {
	return int(stats.TotalConns) - int(stats.IdleConns) + int(stats.PendingRequests)
}

// pipelineStats returns nil unless pipelines have a pool of their own. The oldest
// supported go-redis has neither that nor its fields.
func pipelineStats(stats *redis.PoolStats) *redis.PoolStats {
	field := reflect.ValueOf(stats).Elem().FieldByName("PipelineStats")
	if !field.IsValid() {
		return nil
	}
	second, _ := reflect.TypeAssert[*redis.PoolStats](field.Convert(reflect.TypeOf(stats)))
	return second
}

// pipelinesHaveRoom leaves some for the groups that are leaving at this moment.
func pipelinesHaveRoom(options *redis.Options, stats *redis.PoolStats) bool {
	second := pipelineStats(stats)
	if second == nil {
		return false
	}
	size := reflect.ValueOf(options).Elem().FieldByName("PipelinePoolSize").Int()
	return taken(second)+width < int(cmp.Or(size, pipelinePoolSize))
}

// pipelined sends even one command as a pipeline, for the sake of their pool.
type pipelined struct{ sender }

func (p pipelined) Process(ctx context.Context, cmd redis.Cmder) error {
	return exec(ctx, p.sender, []redis.Cmder{cmd})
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
	p.sweptAt = time.Now()
	p.mu.Unlock()
	if p.reserve.app == nil {
		pingIdle(p.rdb)
		return
	}
	pingIdle(within(p.reserve.app, timeout))
	p.reserve.visit(func(client *redis.Client) { pingIdle(within(client, timeout)) })
}

func pingIdle(rdb redis.UniversalClient) {
	stats := rdb.PoolStats()
	for range stats.IdleConns {
		go Ask(rdb, "ping")
	}
	if second := pipelineStats(stats); second != nil {
		for range second.IdleConns {
			go Ask(pipelined{rdb}, "ping")
		}
	}
}
