package jobs_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/latch"
)

// A latchPair is one latch, through a proxy and directly.
type latchPair struct {
	name           string
	proxy          *faultproxy.Proxy
	faulty, direct *latch.Latch
}

func newLatchPair(t *testing.T, d testenv.Deployment, opts ...keyhold.ClientOption) latchPair {
	name := rig.Name()
	kh, proxy := rig.Proxied(t, d, opts...)
	return latchPair{name: name, proxy: proxy, faulty: latch.New(kh, name), direct: latch.New(rig.Client(t, d), name)}
}

func (p latchPair) verb(verb string) faultproxy.Matcher { return faultproxy.Script(p.name, verb+" ") }

// wait returns once a Wait through the proxy has seen its round and subscribed.
func (p latchPair) wait(t *testing.T) <-chan error {
	t.Helper()
	ctx := patient(t)
	done := goCall(func() error { return p.faulty.Wait(ctx) })
	rig.Eventually(t, "the waiter subscribes", func() bool { return p.proxy.Subscribers() > 0 })
	return done
}

func TestLatchCallsTakeEffectOnceWhenRepliesAreLost(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		const workers = 24
		p, ctx := newLatchPair(t, d), patient(t)
		lost := p.proxy.Next(4, p.verb("set"), faultproxy.CutBeforeReply())
		gives(t, true)(p.faulty.TrySetCount(ctx, workers+1, time.Minute))
		gives(t, 4)(lost.Fired(), nil)
		done := p.wait(t)

		lost = p.proxy.Next(5, p.verb("down"), faultproxy.CutBeforeReply())
		dropReplies(p.proxy, p.name, 3)
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() {
				if _, err := p.faulty.CountDown(ctx); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		fired(t, lost)
		gives(t, 1)(p.direct.Count(ctx))
		gives(t, 0)(len(done), nil)
		gives(t, 0)(p.faulty.CountDown(ctx))
		rig.Is(t, <-done, nil)
	})
}

func TestLateLatchCallsSpareTheNextRound(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		p, ctx := newLatchPair(t, d), patient(t)
		lateSet := p.proxy.Once(p.verb("set"), faultproxy.DuplicateLater())
		gives(t, true)(p.faulty.TrySetCount(ctx, 2, time.Minute))
		lateCopy := p.proxy.Once(p.verb("down"), faultproxy.DuplicateLater())
		gives(t, 1)(p.faulty.CountDown(ctx))

		// This one has not run at all when its round ends.
		lateFirst := p.proxy.Once(p.verb("down"), faultproxy.HoldRequest())
		given, giveUp := context.WithCancel(ctx)
		done := goCall(func() error {
			_, err := p.faulty.CountDown(given)
			return err
		})
		fired(t, lateFirst)
		giveUp()
		rig.Is(t, <-done, context.Canceled)

		gives(t, 0)(p.direct.CountDown(ctx))
		land(t, lateSet)
		gives(t, 0)(p.direct.Count(ctx))
		gives(t, true)(p.direct.TrySetCount(ctx, 5, time.Minute))
		land(t, lateCopy)
		land(t, lateFirst)
		gives(t, 5)(p.direct.Count(ctx))
	})
}

func TestAnAbandonedLatchExpiresAndALateSetDoesNotReviveIt(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		p, ctx := newLatchPair(t, d), patient(t)
		lateSet := p.proxy.Once(p.verb("set"), faultproxy.DuplicateLater())
		gives(t, true)(p.faulty.TrySetCount(ctx, 1, 1500*time.Millisecond))
		rig.Is(t, p.direct.Wait(ctx), latch.ErrNotSet)
		land(t, lateSet)
		gives(t, int64(0))(testenv.Client(t, d).Exists(ctx, p.name).Result())
	})
}

func TestAQuickRearmingDoesNotHideTheZero(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		p, ctx := newLatchPair(t, d), patient(t)
		p.proxy.On(faultproxy.Any(), faultproxy.DropMessage())
		gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
		done := p.wait(t)
		blind := loading(p.proxy, p.name)
		gives(t, 0)(p.direct.CountDown(ctx))
		gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
		blind.Remove()
		rig.Is(t, <-done, nil)
	})
}

// Each round is begun straight after a poll, so without messages each would take a second.
func TestLatchWaitersAreWokenByAMessage(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		p, ctx := newLatchPair(t, d), patient(t)
		quickest := time.Hour
		for round := 0; round < 5 && quickest > 500*time.Millisecond; round++ {
			gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
			done := p.wait(t)
			// The reads that follow the subscription are over once one comes by the timer.
			reads, quiet := p.proxy.Count(p.verb("read")), time.Now()
			for n := 1; ; n++ {
				rig.Is(t, reads.WaitN(ctx, n), nil)
				if time.Since(quiet) > 900*time.Millisecond {
					break
				}
				quiet = time.Now()
			}
			time.Sleep(50 * time.Millisecond) // lets that read run first
			began := time.Now()
			gives(t, 0)(p.direct.CountDown(ctx))
			rig.Is(t, <-done, nil)
			quickest = min(quickest, time.Since(began))
		}
		if quickest > 500*time.Millisecond {
			t.Fatalf("the quickest waiter took %v", quickest)
		}
	})
}

func TestLatchWaitersShareOnePollWithoutPubSub(t *testing.T) {
	const waiters = 100
	p, ctx := newLatchPair(t, single(t)), patient(t)
	p.proxy.On(faultproxy.Subscribe(), faultproxy.Fail("NOPERM this user has no permissions to access one of the channels"))
	gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
	reads := p.proxy.Count(p.verb("read"))
	var waits []<-chan error
	for range waiters {
		waits = append(waits, goCall(func() error { return p.faulty.Wait(ctx) }))
	}
	rig.Is(t, reads.WaitN(ctx, 25), nil) // too many for a poll once a second
	for _, command := range reads.Commands() {
		if keys := command.Args[1]; keys != "1" {
			t.Fatalf("one script made %s reads", keys)
		}
	}
	gives(t, 0)(p.direct.CountDown(ctx))
	for _, done := range waits {
		rig.Is(t, <-done, nil)
	}
}

func TestLatchWaitRidesOutAnOutage(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		p, ctx := newLatchPair(t, d), patient(t)
		gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
		done := p.wait(t)
		down(p.proxy)
		_, err := p.faulty.Count(ctx)
		rig.Is(t, err, keyhold.ErrUnavailable)
		gives(t, 0)(p.direct.CountDown(ctx))
		p.proxy.Heal()
		rig.Is(t, <-done, nil)
	})
}

func TestLatchGivesUpAfterATTLOfOutage(t *testing.T) {
	const ttl = 400 * time.Millisecond
	p, ctx := newLatchPair(t, single(t), keyhold.WithTTL(ttl)), patient(t)
	gives(t, true)(p.direct.TrySetCount(ctx, 1, time.Minute))
	loading(p.proxy, p.name)
	for _, call := range []func(context.Context) error{p.faulty.Wait, func(ctx context.Context) error {
		_, err := p.faulty.CountDown(ctx)
		return err
	}} {
		began := time.Now()
		if err := call(ctx); !errors.Is(err, keyhold.ErrUnavailable) || ctx.Err() != nil || time.Since(began) < ttl {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
	}
}

func TestACountIsConfirmedOnlyOnceReplicasHaveIt(t *testing.T) {
	t.Parallel()
	d, ctx, name := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true}), patient(t), rig.Name()
	l := latch.New(rig.Client(t, d, keyhold.WithReplicaAcks(1)), name)
	gives(t, true)(l.TrySetCount(ctx, 2, time.Minute))
	d.Links[0].BlackHole()
	_, err := latch.New(rig.Client(t, d, keyhold.WithReplicaAcks(1), keyhold.WithTTL(time.Second)), name).CountDownAs(ctx, "task")
	rig.Is(t, err, keyhold.ErrUnavailable)
	d.Links[0].Heal()
	gives(t, 1)(l.CountDownAs(ctx, "task"))
	rig.Is(t, d.Replicas[0].Promote(ctx), nil)
	gives(t, 1)(latch.New(rig.Client(t, d.Replicas[0]), name).Count(ctx))
}
