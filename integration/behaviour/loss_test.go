package behaviour

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestHolderHearsBeforeAnyoneElseGetsIn(t *testing.T) {
	variants(t, all, map[string]func(*process){
		"calls hang":       func(p *process) { p.proxy.BlackHole() },
		"Redis is down":    (*process).disconnect,
		"replies are lost": func(p *process) { p.on(faultproxy.HoldReply(), "renew") },
	}, func(w *world, fault func(*process)) {
		a := w.process(shortTTL)
		h := w.lock(a.mu)
		done, ctx := h.Done(), h.Context()
		told := make(chan time.Time, 1)
		context.AfterFunc(ctx, func() { told <- time.Now() })
		fault(a)
		broken := time.Now()

		next := w.lock(w.bystander.rival)
		w.is(h.Err(), keyhold.ErrLost)
		if after := rig.Receive(w, "the context's end", told).Sub(broken); after > ttl+slack || !closed(done) {
			w.Errorf("the holder was told after %v", after)
		}
		w.is(context.Cause(ctx), keyhold.ErrLost)
		a.proxy.Heal()
		w.is(h.Unlock(), keyhold.ErrLost)
		w.unlock(next)
	})
}

func TestTimerEndsAHoldWhoseRenewalHangs(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process(shortTTL)
		stuck := p.on(faultproxy.HoldReply(), "renew")
		h := w.lock(p.mu)
		granted := time.Now()
		w.lost(h)
		w.within(ttl+slack, granted, "the loss signal")
		rig.Fired(w, stuck, 1)
		stuck.Release()
		w.freed() // the late confirmations revive nothing
		w.is(h.Err(), keyhold.ErrLost)
	})
}

func TestValidityCountsFromTheSend(t *testing.T) {
	const lease, margin = 6 * time.Second, 6*time.Second/100 + 2*time.Millisecond
	everywhere(t, all, func(w *world) {
		p := w.process(keyhold.WithTTL(lease))
		// Each reply comes late, and no call is sent after the time in sent.
		var sent atomic.Pointer[time.Time]
		p.proxy.On(rig.Verb(w.name, "try", "join", "renew").And(func(faultproxy.Command) bool {
			sent.Store(new(time.Now()))
			return true
		}), faultproxy.DelayReply(300*time.Millisecond))
		check := func(what string, until time.Time) {
			if valid := until.Sub(*sent.Load()); valid > lease-margin {
				w.Errorf("%s is valid for %v from its send, want at most %v", what, valid, lease-margin)
			}
		}

		start := time.Now()
		h := w.lock(p.mu)
		first := h.ValidUntil()
		check("the grant", first)
		if valid := first.Sub(start); valid < lease-2*margin {
			w.Errorf("the grant is valid for only %v", valid)
		}
		w.until("a renewal counts", func() bool { return h.ValidUntil().Sub(first) > margin })
		check("the renewal", h.ValidUntil())
	})
}

func TestEarlyExpiryIsNoticedByTheNextRenewal(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const lease = 6 * time.Second
		h := w.lock(w.process(keyhold.WithTTL(lease)).mu)
		w.settled()
		w.eachCopy(func(rdb redis.UniversalClient, key string) { w.is(rdb.PExpire(w.ctx, key, 0).Err(), nil) })
		expired := time.Now()
		next := w.lock(w.bystander.rival)
		w.rose(fencesOf(h), next)
		w.lost(h)
		w.within(lease/3+slack, expired, "noticing the loss")
		w.is(h.Unlock(), keyhold.ErrLost)
		w.unlock(next)
	})
}

func TestDeletedKeyIsNoticedByReentry(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		mu := w.process().mu
		h := w.lock(mu)
		w.wipe()
		_ = w.refused(h.Context(), mu, keyhold.ErrLost)
		w.is(h.Err(), keyhold.ErrLost)
		w.freed()
	})
}

func TestForceUnlockLetsTheWaiterInAndTheHolderHears(t *testing.T) {
	everywhere(t, all, func(w *world) {
		h, b := w.lock(w.process().mu), w.process()
		w.settled()
		waiter := b.await(w.ctx, b.rival)
		for _, c := range w.bystander.clients {
			for _, m := range w.members {
				if held, err := m.admin(c, w.name+m.suffix).ForceUnlock(w.ctx); !held || err != nil {
					w.Fatalf("ForceUnlock returned %t, %v", held, err)
				}
			}
		}
		next := rig.Granted(w, waiter).Hold
		w.is(h.Unlock(), keyhold.ErrLost)
		w.outlasts(next, 0)
	})
}

func TestLosingOneMemberLosesTheWhole(t *testing.T) {
	everywhere(t, composite, func(w *world) {
		h := w.lock(w.process(shortTTL).mu)
		w.is(w.nodes[0].rdb.Del(w.ctx, w.name).Err(), nil)
		w.lost(h)
		w.is(h.Unlock(), keyhold.ErrLost)
		w.unlock(w.lock(w.bystander.rival, keyhold.Wait(0)))
	})
}
