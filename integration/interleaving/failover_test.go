package interleaving_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// The old primary announces a grant that its replica never sees. The new one has
// no replica, so its own grants need no confirmation; the old one's still does.
func TestGrantAnnouncedByAPrimaryThatIsThenLost(t *testing.T) {
	t.Parallel()
	ctx, name, other := t.Context(), rig.Name(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	old, promoted := pair.Primary, pair.Replicas[0]
	holding := rig.Client(t, old)
	proxy, err := faultproxy.Start(old.Addr())
	rig.Is(t, err, nil)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { _, _ = rdb.Close(), proxy.Close() })
	c := rig.On(t, rdb)
	first := rig.Lock(ctx, t, rlock.New(holding, name))
	rig.Lock(ctx, t, rlock.New(holding, other))
	startWaiter(t, rlock.New(c, other))
	rig.Eventually(t, "the client listens", func() bool {
		channel := "keyhold:client:" + c.ID()
		return old.Admin().PubSubNumSub(ctx, channel).Val()[channel] == 1
	})

	pair.Links[0].BlackHole()
	join := proxy.Once(rig.Verb(name, "join"), faultproxy.HoldReply())
	grant := proxy.Once(faultproxy.Mentions("grant "), faultproxy.HoldMessage())
	outcome := rig.Go(ctx, rlock.New(c, name))
	answered(t, join)
	rig.Is(t, first.Unlock(), nil)
	fired(t, grant)
	grant.Release()

	rig.Is(t, promoted.Promote(ctx), nil)
	rival := rlock.New(rig.Client(t, promoted), name)
	_, err = rival.ForceUnlock(ctx) // the release was lost too
	rig.Is(t, err, nil)
	second := rig.Lock(ctx, t, rival)
	polls := rig.Executed(proxy, rig.Verb(name, "poll"))
	proxy.Retarget(promoted.Addr())
	proxy.Cut()
	rig.Is(t, old.Kill(ctx), nil)

	rig.Eventually(t, "the waiter has its place, or the lock", func() bool { return polls.Fired() > 1 || len(outcome) > 0 })
	rig.Pending(t, outcome)
	rig.Is(t, second.Unlock(), nil)
	rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
}
