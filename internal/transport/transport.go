// Package transport carries script calls to Redis.
//
// It sends calls that arrive together as one group, the most urgent first, and routes
// them in a cluster. It asks beside them what package health needs to judge them, and
// says of every failure whether the call may have run.
// go-redis would re-send a call whose reply was lost and hide that it did, so
// nothing here is sent twice unless Redis said that it did not run.
package transport

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/pubsub"
)

// Config is what a Transport needs to know of its client.
type Config struct {
	health.Config
	Space  keys.Space
	Logger *zap.Logger
	Hub    *pubsub.Hub // on the same Redis client
	Retry  retry.Policy
	// Guard is held while results are handed over, once for a whole group of calls.
	Guard sync.Locker
	// Replaced is called, without the Guard, when a server turns out to have another's place.
	Replaced func()
}

// A Transport is safe for concurrent use.
type Transport struct {
	Config
	Health  *health.Monitor
	reach   health.Reach
	cluster Cluster // nil unless the client is a cluster client
	only    *node   // nil if it is
	router  *lanes  // that hand a cluster's calls to their nodes

	contact
	latency latency
	backlog atomic.Int64
	served  atomic.Bool // a script has run to its end
	closed  atomic.Bool

	mu    sync.Mutex // guards nodes, which are those of a cluster
	nodes map[string]*node
}

// ring is a redis.Ring, or a type that embeds one.
type ring interface{ Options() *redis.RingOptions }

// multiDB is a redis.MultiDBClient, or a type that embeds one. It is known by a
// method because the oldest supported go-redis does not have the type.
type multiDB interface{ ActiveDatabaseID() int }

// New returns a Transport on rdb, and does no I/O.
func New(rdb redis.UniversalClient, cfg Config) (*Transport, error) {
	t := &Transport{Config: cfg, Health: health.NewMonitor(cfg.Config), reach: ReachOf(rdb), nodes: map[string]*node{}}
	switch rdb := rdb.(type) {
	case ring, multiDB:
		return nil, errs.Invalid("a redis.Ring or MultiDBClient moves keys between servers by its own judgement, " +
			"so two clients could hold one lock; use one server, Sentinel, Cluster or redlock")
	case Cluster:
		t.cluster = rdb
		t.router = &lanes{t: t, run: func(calls []*Call) bool { t.route(calls); return false }, suspect: func() {}}
	default:
		t.only = newNode(t, rdb)
	}
	return t, nil
}

// Sharded reports whether keys can move between servers while in use.
func (t *Transport) Sharded() bool { return t.cluster != nil }

// Send queues c and returns at once. It still works after Close.
func (t *Transport) Send(c *Call) {
	if c.Expires != 0 {
		c.queuedAt = alarm.Now()
	}
	if t.Sharded() {
		t.router.push(c)
	} else {
		t.only.push(c)
	}
}

// ErrWithdrawn is the error of a call that was withdrawn.
var ErrWithdrawn = errs.Permanent(errors.New("the call was withdrawn"))

// Withdraw ends c with ErrWithdrawn if it is [Call.Queued]. It needs the Guard, and
// calls Done itself.
func (t *Transport) Withdraw(c *Call) {
	if c.Queued() && c.latest().dequeue() {
		c.latest().finish(Result{Err: ErrWithdrawn, Unsent: true})
	}
}

// Hurry raises the priority of c to at least p, if it is [Call.Queued]. It needs the Guard.
func (t *Transport) Hurry(c *Call, p Priority) {
	if c = c.latest(); c.Priority < p && c.dequeue() {
		c.Priority = p
		t.Send(c)
	}
}

// Backlog returns how many calls wait to be sent.
func (t *Transport) Backlog() int { return int(t.backlog.Load()) }

// Persist sends copies of c until one succeeds, or a brief retry gives up, or wanted
// reports false. The result is Unanswered if any attempt was, and Unsent only if all were.
func (t *Transport) Persist(c *Call, wanted func() bool) {
	t.persist(c, wanted, retry.Outage{}, Result{Unsent: true})
}

func (t *Transport) persist(c *Call, wanted func() bool, outage retry.Outage, before Result) {
	attempt := &Call{
		Script: c.Script, Keys: c.Keys, Slot: c.Slot, Args: c.Args,
		Purpose: c.Purpose, Unwatched: c.Unwatched, Alone: c.Alone, Priority: c.Priority, Expires: c.Expires,
	}
	attempt.Done = func(r Result) {
		r.Unanswered, r.Unsent = r.Unanswered || before.Unanswered, r.Unsent && before.Unsent
		if r.Err == nil || !t.Retry.Brief().Again(&outage, r.Cause()) {
			c.Done(r)
			return
		}
		time.AfterFunc(t.Retry.Pause(&outage), func() {
			if wanted() {
				t.persist(c, wanted, outage, r)
			} else {
				t.finishAll([]*Call{c}, r)
			}
		})
	}
	c.attempt.Store(attempt)
	t.Send(attempt)
}

// Close stops the idle goroutines. Those of later calls end with their call.
func (t *Transport) Close() {
	t.closed.Store(true)
	if !t.Sharded() {
		t.only.retire()
		return
	}
	t.router.tick()
	t.mu.Lock()
	nodes := maps.Clone(t.nodes)
	maps.DeleteFunc(t.nodes, func(_ string, n *node) bool { return n.own })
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
