package interleaving_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// The client last saw the server as a replica. It has since become the primary,
// grants with a replica online, and is demoted before the survey that follows.
func TestGrantVouchedForByAPrimaryDemotedAgain(t *testing.T) {
	t.Parallel()
	ctx, pair := t.Context(), parted(t)
	old, promoted := pair.Primary, pair.Replicas[0]
	rig.Is(t, old.Follow(ctx, promoted.Addr()), nil)
	c, proxy := warm(t, old)
	surveyed := time.Now()
	rig.Is(t, old.Promote(ctx), nil)
	rig.Is(t, pair.Heal(ctx), nil)
	outdate(t, surveyed)
	grantBeforeADemotion(t, c, proxy, pair)
}

// The server refuses a command of go-redis's handshake for a moment, and never INFO.
func TestGrantAfterARefusedHandshake(t *testing.T) {
	t.Parallel()
	for what, warmed := range map[string]bool{"first contact": false, "later": true} {
		t.Run(what, func(t *testing.T) { grantAfterARefusedHandshake(t, warmed) })
	}
}

func grantAfterARefusedHandshake(t *testing.T, warmed bool) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	allow := func(rules ...any) {
		t.Helper()
		rig.Is(t, pair.Primary.Admin().Do(ctx, append([]any{"acl", "setuser", "app"}, rules...)...).Err(), nil)
	}
	allow("on", ">secret", "~*", "&*", "+@all")
	rdb, proxy := testenv.ProxiedClient(t, pair.Primary, func(o *redis.UniversalOptions) {
		o.Username, o.Password, o.ClientName = "app", "secret", "orders"
	})
	lock := rlock.New(rig.On(t, rdb), name)
	if warmed {
		rig.Is(t, rig.Lock(ctx, t, lock).Unlock(), nil)
		outdate(t, time.Now())
	}

	allow("-client")
	proxy.Cut()
	rig.Eventually(t, "a new connection is refused", func() bool {
		_, err := lock.TryLock(ctx)
		return redis.IsPermissionError(err)
	})
	allow("+client")

	pair.Links[0].BlackHole()
	h, _ := lock.TryLock(ctx) // a refusal is safe
	soleHolderAfterACrash(t, h, pair, name)
}

// The count of replicas is out of date, and the question that would renew it fails.
func TestGrantOnACountThatCouldNotBeRenewed(t *testing.T) {
	t.Parallel()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1})
	c, proxy := warm(t, pair.Primary)
	outdate(t, time.Now())
	proxy.On(surveying, faultproxy.Fail("ERR upstream failure"))
	_, err := rlock.New(c, rig.Name()).TryLock(t.Context())
	rig.Is(t, err, keyhold.ErrUnavailable)
}
