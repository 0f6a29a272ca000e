package redlock

import (
	"context"
	"slices"
	"strings"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// A quorum is the servers of a Mutex, and its [engine.Target].
type quorum struct {
	engine.Description
	nodes   []engine.Lock // on each server, an rlock that is never queued for
	clients []*engine.Client
}

func newQuorum(clients []*keyhold.Client, name string) *quorum {
	q := &quorum{nodes: make([]engine.Lock, len(clients)), clients: make([]*engine.Client, len(clients))}
	for i, c := range clients {
		q.clients[i] = bridge.Root.Engine(c)
		q.nodes[i] = engine.NewLock(q.clients[i], rules.RLock, name, engine.Exclusive, rules.NeedOne)
	}
	q.Kind, q.Name, q.Err = "redlock", name, q.describe()
	return q
}

// describe gives the same answer whatever the order of the clients.
func (q *quorum) describe() error {
	if len(q.nodes) == 0 {
		return errs.Invalid("a redlock needs at least one client")
	}
	ids := make([]string, len(q.nodes))
	q.TTL, q.Key = q.nodes[0].TTL, q.nodes[0].Key
	for i, node := range q.nodes {
		if node.Err != nil {
			return node.Err
		}
		if j := slices.IndexFunc(q.clients[:i], node.Client.SameRedis); j >= 0 {
			return errs.Invalid("clients %d and %d are not distinct: each needs a server of its own", j, i)
		}
		ids[i], q.TTL, q.Key = node.Scope, min(q.TTL, node.TTL), min(q.Key, node.Key)
	}
	slices.Sort(ids)
	q.Scope = strings.Join(ids, ",")
	return nil
}

// Clients implements [engine.Target].
func (q *quorum) Clients() []*engine.Client { return q.clients }

// Holders lists the owners on the first majority of the servers to answer, which include
// whoever has the lock. A multi-lock uses it to see whether the lock changes hands.
func (q *quorum) Holders(ctx context.Context) (holders []engine.Listed, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		holders []engine.Listed
		err     error
	}
	answers := make(chan answer, len(q.nodes))
	for i := range q.nodes {
		go func() {
			listed, err := q.nodes[i].Holders(ctx)
			answers <- answer{listed, err}
		}()
	}
	t := tally{voters: len(q.nodes), needed: q.majority()}
	for !t.carried() && !t.down() {
		if a := <-answers; a.err != nil {
			t.fail(a.err)
		} else {
			t.yes, holders = t.yes+1, append(holders, a.holders...)
		}
	}
	return holders, t.err(nil)
}

func (q *quorum) majority() int { return len(q.nodes)/2 + 1 }
