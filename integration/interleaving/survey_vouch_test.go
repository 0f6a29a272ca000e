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

// The primary grants with a replica online, and is demoted before the survey that follows.
func TestGrantVouchedForByADemotedPrimary(t *testing.T) {
	t.Parallel()
	pair := parted(t)
	c, proxy := warm(t, pair.Primary)
	rig.Is(t, pair.Heal(t.Context()), nil)
	grantBeforeADemotion(t, c, proxy, pair)
}

func grantBeforeADemotion(t *testing.T, c *keyhold.Client, proxy *faultproxy.Proxy, pair *testenv.Replicated) {
	t.Helper()
	ctx, name := t.Context(), rig.Name()
	old, promoted := pair.Primary, pair.Replicas[0]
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

// The script that hands the lock on may not call INFO, though the waiter may.
func TestGrantAnnouncedByAUserWithoutInfo(t *testing.T) {
	t.Parallel()
	ctx, name, pair := t.Context(), rig.Name(), parted(t)
	rig.Is(t, pair.Primary.Admin().Do(ctx, "acl", "setuser", "blind", "on", ">secret", "~*", "&*", "+@all", "-info").Err(), nil)
	blind := testenv.Client(t, pair.Primary, func(o *redis.UniversalOptions) { o.Username, o.Password = "blind", "secret" })
	c, proxy := warm(t, pair.Primary)
	holder := rig.Lock(ctx, t, rlock.New(rig.On(t, blind), name))
	pulse := rig.NewPulse(proxy, name)
	outcome := rig.Go(ctx, rlock.New(c, name))
	pulse.Lull(t)
	polls := proxy.On(rig.Verb(name, "poll"), faultproxy.HoldRequest())
	rig.Is(t, pair.Heal(ctx), nil)

	pair.Links[0].BlackHole()
	rig.Is(t, holder.Unlock(), nil)
	rig.Pending(t, outcome)
	pair.Links[0].Heal()
	polls.Release()
	rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
}

// A proxy in front of a server with no replica starts to refuse INFO, in words of its own.
func TestLocksOutliveALateRefusalOfInfo(t *testing.T) {
	t.Parallel()
	for _, refusal := range []string{"ERR unsupported command 'info'", "ERR command 'info' is denied"} {
		t.Run(refusal, func(t *testing.T) {
			c, proxy := warm(t, server(t), keyhold.WithTTL(3*time.Second))
			proxy.On(faultproxy.Named("info"), faultproxy.Fail(refusal))
			rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
		})
	}
}

// Two lanes make the first survey. One counts the replica, and the other then meets a proxy's fault.
func TestFirstSurveyThatFailsAfterAnotherWorked(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	c, proxy := rig.Proxied(t, pair.Primary)
	slow := proxy.Once(faultproxy.Named("hello"), faultproxy.HoldRequest())
	inspected := make(chan error, 1)
	go func() {
		_, err := rlock.New(c, rig.Name()).Inspect(ctx)
		inspected <- err
	}()
	fired(t, slow)
	rig.Is(t, rig.Lock(ctx, t, rlock.New(c, rig.Name())).Unlock(), nil)
	fault := proxy.Once(surveying, faultproxy.Fail("ERR upstream failure"))
	slow.Release()
	rig.Is(t, rig.Receive(t, "the inspection", inspected), nil)
	fired(t, fault)

	pair.Links[0].BlackHole()
	h, _ := rlock.New(c, name).TryLock(ctx) // a refusal is safe
	soleHolderAfterACrash(t, h, pair, name)
}
