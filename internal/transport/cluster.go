package transport

import (
	"context"
	"maps"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// maxHops bounds the redirections of one call while nodes disagree.
const maxHops = 3

// Cluster is what the transport needs of a redis.ClusterClient. Calls go to the
// nodes' own clients, since only there does WAIT follow a script on its connection.
type Cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// single is a client of one server at a time.
type single interface{ Options() *redis.Options }

// route hands each call to its primary's lanes, so that a dead shard delays no other.
func (t *Transport) route(calls []*Call) {
	began, byPrimary := time.Now(), map[*redis.Client][]*Call{}
	for i, c := range calls {
		primary, err := t.cluster.MasterForKey(context.Background(), c.Keys[0])
		if shardIsDown(err) {
			t.reached.Store(true) // it is the cluster that says so
			t.finishAll(calls[i:i+1], t.failure(err).unsent())
			continue
		}
		if err != nil {
			// The slots cannot be loaded, and each call would wait for another attempt.
			t.miss(began, err)
			t.finishAll(calls[i:], t.failure(err).unsent())
			break
		}
		if !c.finished.Load() {
			byPrimary[primary] = append(byPrimary[primary], c)
		}
	}
	for primary, routed := range byPrimary {
		n := t.nodeOf(primary)
		for _, c := range routed {
			n.push(c)
		}
	}
}

func (t *Transport) nodeOf(primary *redis.Client) *node {
	addr := primary.Options().Addr
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes[addr]
	if n == nil || n.rdb != redis.UniversalClient(primary) {
		if n != nil {
			go n.retire()
		}
		n = newNode(t, primary)
		t.nodes[addr] = n
	}
	return n
}

// nodeAt returns the node at addr. The cluster client does not reveal a node
// that owns no slot yet, so an unknown one is dialled with the settings of like.
func (t *Transport) nodeAt(addr string, like *redis.Client) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes[addr]
	if n == nil && !t.closed.Load() {
		options := optionsLike(like)
		options.Addr, options.NodeAddress = addr, addr
		n = newNode(t, redis.NewClient(options))
		n.own, t.nodes[addr] = true, n
	}
	return n
}

func (t *Transport) forget(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.nodes, func(_ string, other *node) bool { return other == n })
}

// redirect follows MOVED and ASK, and reports whether it took the calls over.
func (t *Transport) redirect(from *node, calls []*Call, err error, how sendMode) bool {
	client, ok := from.rdb.(*redis.Client)
	if !ok || !t.Sharded() || how.hops == maxHops {
		return false
	}
	_, asking := redis.IsAskError(err)
	if (asking || redis.IsTryAgainError(err)) && len(calls) > 1 {
		// The slot is moving, and each key may be on either side.
		how.apart = true
		from.run(calls, how)
		return true
	}
	if !asking {
		if _, ok = redis.IsMovedError(err); !ok {
			return false
		}
		t.cluster.ReloadState(context.Background())
	}
	addr := destination(client, err)
	if addr == "" {
		return false
	}
	to := t.nodeAt(addr, client)
	if to != nil {
		go t.forward(to, calls, sendMode{asking: asking, hops: how.hops + 1})
	}
	return to != nil
}

// forward runs calls outside the round trip that they came with, so that neither waits
// for the other. No lane times them, so it does.
func (t *Transport) forward(to *node, calls []*Call, how sendMode) {
	overdue := time.AfterFunc(t.timeout(), func() { t.finishAll(calls, t.failure(errs.ErrTimeout)) })
	defer overdue.Stop()
	to.run(calls, how)
}
