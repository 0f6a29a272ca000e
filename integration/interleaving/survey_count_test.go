package interleaving_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// WAIT works beside a script that the server does not know, and meets a proxy's
// fault when the script is sent again.
func TestGrantAfterWaitWorkedBesideAnUnknownScript(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	c, proxy := rig.Proxied(t, pair.Primary)
	var resent atomic.Bool
	fault := proxy.Once(func(cmd faultproxy.Command) bool {
		if cmd.Name == "eval" {
			resent.Store(true)
		}
		return cmd.Name == "wait" && resent.Load()
	}, faultproxy.Fail("ERR upstream failure"))
	waits := proxy.Count(faultproxy.Named("wait"))
	rig.Is(t, rig.Lock(ctx, t, rlock.New(c, rig.Name())).Unlock(), nil)
	fired(t, fault)
	rig.Fired(t, waits, 2)

	pair.Links[0].BlackHole()
	h, _ := rlock.New(c, name).TryLock(ctx) // a refusal is safe
	soleHolderAfterACrash(t, h, pair, name)
}

// The replica that answers INFO has one replica of its own, and the primary has three.
func TestGrantOnTheCountOfAChainedReplica(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	group := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 3, Proxied: true})
	middle := group.Replicas[0]
	rig.Is(t, testenv.NewServer(t).Follow(ctx, middle.Addr()), nil)
	rig.Eventually(t, "the chained replica is online", func() bool {
		return strings.Contains(middle.Admin().Info(ctx, "replication").Val(), "state=online")
	})
	rdb := testenv.Client(t, group.Primary)
	rdb.AddHook(infoElsewhere{middle.Admin()})

	group.Links[1].BlackHole()
	group.Links[2].BlackHole()
	_, err := rlock.New(rig.On(t, rdb), rig.Name()).TryLock(ctx)
	replicasOnline(t, group.Primary, "3")
	rig.Is(t, err, keyhold.ErrUnavailable)
}

// A survey that counted one replica arrives over a second after there are three.
func TestGrantOnACountThatArrivedLate(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	group := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 3, Proxied: true})
	for _, link := range group.Links[1:] {
		link.Refuse()
		link.Cut()
	}
	replicasOnline(t, group.Primary, "1")
	rdb, proxy := testenv.ProxiedClient(t, group.Primary, func(o *redis.UniversalOptions) { o.ReadTimeout = rig.Patience })
	lock := rlock.New(rig.On(t, rdb), rig.Name())
	_, err := lock.Inspect(ctx)
	rig.Is(t, err, nil)
	outdate(t, time.Now())

	late := proxy.Once(surveying, faultproxy.HoldReply())
	inspected := make(chan struct{})
	go func() {
		defer close(inspected)
		_, _ = lock.Inspect(ctx) // only its survey matters
	}()
	fired(t, late)
	rig.Is(t, group.Heal(ctx), nil)
	outdate(t, time.Now())
	late.Release()
	rig.Receive(t, "the inspection", inspected)
	rig.Eventually(t, "the late survey has been read", func() bool {
		pool := rdb.PoolStats()
		return pool.IdleConns == pool.TotalConns
	})

	group.Links[1].BlackHole()
	group.Links[2].BlackHole()
	_, err = lock.TryLock(ctx)
	replicasOnline(t, group.Primary, "3")
	rig.Is(t, err, keyhold.ErrUnavailable)
}
