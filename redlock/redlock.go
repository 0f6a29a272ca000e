// Package redlock is a reentrant lock on a majority of independent Redis servers.
//
// It asks all servers at once and goes on at a majority, so a minority that is
// down, slow or wiped costs nothing. A hold takes back each server that has lost
// it, and so outlives a rolling restart. Waiters are served in no set order.
//
// It is taken through the methods of [keyhold.Locker]: Do, Lock and TryLock.
package redlock

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
	"github.com/keyhold-go/keyhold/rlock"
)

// On each server the lock is an rlock that is never queued for.
var rule = lockers.RuleOf(rlock.New(nil, ""))

// A Mutex is a lock on one name across several servers. It is a [keyhold.Locker].
type Mutex struct {
	keyhold.Locker
	origin
}

type origin = lockers.Origin

// New returns the lock called name, on one distinct Client for each server.
// Every process must name the same servers. The shortest TTL among the clients
// applies, and the first client's label, logger and observer. It does no I/O; a
// bad argument is [keyhold.ErrInvalid] from the first call.
func New(clients []*keyhold.Client, name string) *Mutex {
	q := &quorum{nodes: make([]engine.Spec, len(clients))}
	for i, c := range clients {
		q.nodes[i] = engine.Spec{Client: lockers.Engine(c), Rule: &rule, Name: name, Need: "one"}
	}
	q.description = describe(q.nodes)
	q.description.Kind, q.description.Name = "redlock", name
	var first *keyhold.Client
	if len(clients) > 0 {
		first = clients[0]
	}
	m := new(Mutex)
	m.Locker = lockers.Wrap(&m.origin, lockers.New(first, q))
	return m
}

// A quorum is the engine.Target of a Mutex.
type quorum struct {
	nodes       []engine.Spec
	description engine.Description
}

func describe(nodes []engine.Spec) engine.Description {
	if len(nodes) == 0 {
		return engine.Description{Err: engine.Invalid("a redlock needs at least one client")}
	}
	whole := nodes[0].Describe()
	ids := make([]string, len(nodes))
	for i := range nodes {
		d := nodes[i].Describe()
		if d.Err != nil {
			return d
		}
		if j := slices.IndexFunc(nodes[:i], func(s engine.Spec) bool { return s.Client.SameRedis(nodes[i].Client) }); j >= 0 {
			return engine.Description{Err: engine.Invalid(fmt.Sprintf("clients %d and %d are not distinct: each needs a server of its own", j, i))}
		}
		ids[i], whole.TTL, whole.Prefix = d.Scope, min(whole.TTL, d.TTL), min(whole.Prefix, d.Prefix)
	}
	slices.Sort(ids)
	whole.Scope = strings.Join(ids, ",")
	return whole
}

// Describe implements [engine.Target].
func (q *quorum) Describe() engine.Description { return q.description }

// Clients implements [engine.Target].
func (q *quorum) Clients() []*engine.Client {
	clients := make([]*engine.Client, len(q.nodes))
	for i := range q.nodes {
		clients[i] = q.nodes[i].Client
	}
	return clients
}

// Begin implements [engine.Target]. The work is Await's.
func (q *quorum) Begin(terms engine.Terms, try bool, l engine.Listener) engine.Grant {
	return &grant{quorum: q, terms: terms, try: try, listener: l, closed: make(chan struct{}), took: make([]atomic.Int64, len(q.nodes))}
}

func (q *quorum) majority() int { return len(q.nodes)/2 + 1 }
