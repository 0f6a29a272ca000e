// Package transport carries script calls to Redis.
//
// It sends calls that arrive together as one group, routes them in a cluster,
// waits for replicas, and says of every failure whether the call may have run.
// go-redis would re-send a call whose reply was lost and hide that it did, so
// nothing here is sent twice unless Redis said that it did not run.
package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/keys"
)

// AdaptiveAcks asks for a majority of the primary and its online replicas.
const AdaptiveAcks = -1

// Attempts is how often a call that must not wait out an outage is sent.
const Attempts = 3

// Config is what a Transport needs to know of its client.
type Config struct {
	Space  keys.Space
	TTL    time.Duration
	Acks   int // replicas that must have a write, or AdaptiveAcks
	Logger *zap.Logger
}

// A Transport is safe for concurrent use.
type Transport struct {
	Config
	cluster Cluster // nil unless the client is a cluster client
	entry   *lanes  // the single node's lanes, or the router's

	contact
	served    atomic.Bool // a script has run to its end
	closed    atomic.Bool
	unchecked sync.Once // logs that replicas cannot be awaited

	mu    sync.Mutex // guards nodes
	nodes map[string]*node
}

// ring is a redis.Ring, or a type that embeds one.
type ring interface{ Options() *redis.RingOptions }

// multiDB is a redis.MultiDBClient, or a type that embeds one. It is known by a
// method because the oldest supported go-redis does not have the type.
type multiDB interface{ ActiveDatabaseID() int }

// New returns a Transport on rdb, and does no I/O.
func New(rdb redis.UniversalClient, cfg Config) (*Transport, error) {
	t := &Transport{Config: cfg, nodes: map[string]*node{}}
	switch rdb := rdb.(type) {
	case ring, multiDB:
		return nil, errors.New("a redis.Ring or MultiDBClient moves keys between servers by its own judgement, " +
			"so two clients could hold one lock; use one server, Sentinel, Cluster or redlock")
	case Cluster:
		t.cluster = rdb
		t.entry = newLanes(t, t.route)
	default:
		n := newNode(t, rdb)
		t.nodes[""] = n
		t.entry = n.lanes
	}
	return t, nil
}

// Sharded reports whether keys can move between servers while in use.
func (t *Transport) Sharded() bool { return t.cluster != nil }

// Send queues c and returns at once. It still works after Close.
func (t *Transport) Send(c *Call) { t.entry.push(c) }

// Backoff returns the pause before a call is sent again after that many
// failures in a row.
func (t *Transport) Backoff(failures int) time.Duration {
	pause := min(2*time.Millisecond<<min(failures, 10), max(t.TTL/10, 10*time.Millisecond), 250*time.Millisecond)
	return pause/2 + rand.N(pause/2)
}

// Persist sends copies of c until one succeeds or fails for good, or Attempts
// have failed. The result is Unanswered if any attempt was, and Unsent only if
// all were. No attempt begins after ctx has ended.
func (t *Transport) Persist(ctx context.Context, c *Call) {
	var send func(spent int, before Result)
	send = func(spent int, before Result) {
		t.Send(&Call{Script: c.Script, Keys: c.Keys, Slot: c.Slot, Args: c.Args, Replicate: c.Replicate, Done: func(r Result) {
			r.Unanswered = r.Unanswered || before.Unanswered
			r.Unsent = r.Unsent && before.Unsent
			if spent += r.Cost(); r.Err == nil || r.Permanent || spent >= Attempts {
				c.finish(r)
				return
			}
			time.AfterFunc(t.Backoff(spent), func() {
				if ctx.Err() != nil {
					c.finish(r)
					return
				}
				send(spent, r)
			})
		}})
	}
	send(0, Result{Unsent: true})
}

// Close stops the idle goroutines. Those of later calls end with their call.
func (t *Transport) Close() {
	t.closed.Store(true)
	t.entry.tick()
	t.mu.Lock()
	nodes := make([]*node, 0, len(t.nodes))
	for addr, n := range t.nodes {
		nodes = append(nodes, n)
		if n.own {
			delete(t.nodes, addr)
		}
	}
	t.mu.Unlock()
	for _, n := range nodes {
		n.retire()
	}
}

// timeout is how long a call may go unanswered. It leaves room for another
// attempt within a TTL, and within the time that Unlock may take.
func (t *Transport) timeout() time.Duration {
	return min(max(t.TTL/2, time.Second), 3*time.Second)
}
