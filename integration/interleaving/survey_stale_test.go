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

func outdate(t *testing.T, surveyed time.Time) {
	t.Helper()
	rig.Eventually(t, "the survey is out of date", func() bool { return time.Since(surveyed) > time.Second })
}

// The client last saw the server as a replica. It has since become the primary,
// grants with a replica online, and is demoted before the survey that follows.
func TestGrantVouchedForByAPrimaryDemotedAgain(t *testing.T) {
	t.Parallel()
	ctx, name, pair := t.Context(), rig.Name(), parted(t)
	old, promoted := pair.Primary, pair.Replicas[0]
	rig.Is(t, old.Follow(ctx, promoted.Addr()), nil)
	c, proxy := warm(t, old)
	surveyed := time.Now()
	rig.Is(t, old.Promote(ctx), nil)
	rig.Is(t, pair.Heal(ctx), nil)
	outdate(t, surveyed)

	pair.Links[0].BlackHole()
	granted := rig.Executed(proxy, rig.Verb(name, "try"))
	survey := proxy.Once(surveying, faultproxy.HoldRequest())
	outcome := make(chan *keyhold.Hold, 1)
	go func() {
		h, _ := rlock.New(c, name).TryLock(ctx) // a refusal is safe
		outcome <- h
	}()
	fired(t, granted)
	fired(t, survey)
	replicasOnline(t, old, "1")
	rig.Is(t, promoted.Promote(ctx), nil)
	rig.Is(t, old.Follow(ctx, promoted.Addr()), nil)
	pair.Links[0].Cut()
	replicasOnline(t, old, "0")
	survey.Release()
	soleHolder(t, rig.Receive(t, "the attempt", outcome), promoted, name)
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
	replicasOnline(t, pair.Primary, "1")
	rig.Is(t, pair.Primary.Kill(ctx), nil)
	rig.Is(t, pair.Replicas[0].Promote(ctx), nil)
	soleHolder(t, h, pair.Replicas[0], name)
}

// A proxy in front of a server with no replica starts to say that INFO is denied.
func TestLocksOutliveALateDenialOfInfo(t *testing.T) {
	t.Parallel()
	c, proxy := warm(t, server(t), keyhold.WithTTL(3*time.Second))
	proxy.On(faultproxy.Named("info"), faultproxy.Fail("ERR command 'info' is denied"))
	rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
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
