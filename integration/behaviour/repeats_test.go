package behaviour

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// twice is the ways in which a script comes to run twice.
var twice = map[string]faultproxy.Action{"reply lost": faultproxy.CutBeforeReply(), "duplicated": faultproxy.Duplicate()}

func TestAcquireThatRunsTwiceHoldsOnce(t *testing.T) {
	variants(t, all, twice, func(w *world, fault faultproxy.Action) {
		p := w.process()
		for _, opts := range [][]keyhold.Option{{keyhold.Wait(0)}, nil} {
			rule := p.once(fault, acquiring...)
			h := w.lock(p.mu, opts...)
			rig.Fired(w, rule, len(w.nodes))
			w.settled()
			if holders := w.state().Holders; len(holders) != 1 || holders[0].Count != 1 {
				w.Fatalf("Inspect shows %+v", holders)
			}
			if w.neighbour != nil {
				w.unlock(w.lock(w.neighbour(w.bystander.clients[0], w.name), keyhold.Wait(0)))
			}
			w.unlock(h)
			w.freed()
		}
	})
}

func TestReentryAndItsUnlockThatRunTwiceCountOnce(t *testing.T) {
	variants(t, reentrant, twice, func(w *world, fault faultproxy.Action) {
		p := w.process()
		outer := w.lock(p.mu)
		w.settled()
		rule := p.once(fault, "count")
		inner := w.reenter(outer, p.mu)
		rig.Fired(w, rule, len(w.nodes))
		w.counted(outer, 2)

		rule.Remove()
		rule = p.once(fault, "count")
		w.unlock(inner)
		rig.Fired(w, rule, len(w.nodes))
		w.counted(outer, 1)
		w.unlock(outer)
		w.freed()
	})
}

func TestJoinThatRunsTwiceQueuesOnce(t *testing.T) {
	variants(t, queueing, twice, func(w *world, fault faultproxy.Action) {
		h, p := w.lock(w.bystander.rival), w.process()
		rule, polled := p.once(fault, "join"), p.executed("poll")
		waiter := rig.Go(w.ctx, p.mu)
		rig.Fired(w, polled, 1)
		if waiters := w.state().Waiters; rule.Fired() != 1 || len(waiters) != 1 {
			w.Fatalf("after %d faults the queue has %v", rule.Fired(), waiters)
		}
		rule.Remove()
		w.unlock(h)
		w.unlock(rig.Granted(w, waiter).Hold)
		if w.stored() > 0 {
			w.Error("the lock was handed to a second place")
		}
	})
}

func TestUnlockWhoseReplyIsLostSparesTheNextHolder(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.mu)
		w.settled()
		stuck := p.once(faultproxy.HoldReply(), "release")
		unlocked := make(chan error, 1)
		go func() { unlocked <- h.Unlock() }()
		w.covered(stuck)
		next := w.lock(w.bystander.rival)
		again := p.executed("release")
		p.proxy.Cut()
		w.is(rig.Receive(w, "Unlock", unlocked), nil)
		w.is(h.Err(), keyhold.ErrReleased)
		w.covered(again)
		w.taken()
		w.unlock(next)
	})
}

func TestLateReleaseSparesTheSameClientsNextHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		late := p.once(faultproxy.DuplicateLater(), "release")
		w.unlock(w.lock(p.mu))
		w.covered(late)
		h := w.lock(p.mu)
		rig.Deliver(w, late)
		w.taken()
		w.unlock(h)
	})
}

func TestFirstAttemptThatLandsAfterUnlock(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		late := p.once(faultproxy.HoldRequest(), acquiring...)
		outcome := rig.Go(w.ctx, p.mu)
		w.covered(late)
		p.proxy.Cut() // the second attempt overtakes the first
		h := rig.Granted(w, outcome).Hold
		w.settled()
		w.unlock(h)
		p.close()
		rig.Deliver(w, late)
		if w.stored() > 0 {
			w.Error("the first attempt took the lock again")
		}
	})
}

func TestLateCountNeitherRevivesNorKeepsTheLock(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		p := w.process()
		outer := w.lock(p.mu)
		w.settled()
		before := p.once(faultproxy.DuplicateLater(), "count")
		inner := w.reenter(outer, p.mu)
		w.covered(before)
		after := p.once(faultproxy.DuplicateLater(), "count")
		w.unlock(inner)
		w.covered(after)
		rig.Deliver(w, before)
		w.unlock(outer)
		w.freed()
		rig.Deliver(w, after)
		if w.stored() > 0 {
			w.Error("a count brought a released lock back")
		}
	})
}

func TestEveryPathSurvivesScriptFlush(t *testing.T) {
	flush := func() { onEveryPrimary(t, func(rdb *redis.Client) error { return rdb.ScriptFlush(t.Context()).Err() }) }
	// The kinds share scripts, so one kind's call could load the script for
	// another's. The proxy therefore answers NOSCRIPT as well, every time.
	alone(t, all, func(w *world, flushed func()) {
		a, b := w.process(keyhold.WithTTL(6*time.Second)), w.process()
		const noScript = "NOSCRIPT No matching script. Please use EVAL."
		forgotten := a.proxy.On(faultproxy.Named("evalsha"), faultproxy.Fail(noScript))
		b.proxy.On(faultproxy.Named("evalsha"), faultproxy.Fail(noScript))
		renewed := a.executed("renew")
		flushed()
		h := w.lock(a.mu)
		w.settled()
		if w.reenters {
			inner := w.reenter(h, a.mu)
			w.counted(h, 2)
			w.unlock(inner)
			w.counted(h, 1)
		}
		waiter := b.await(w.ctx, b.rival)
		flushed()
		w.covered(renewed)
		w.outlasts(h, 0)
		flushed()
		w.unlock(h)
		w.unlock(rig.Granted(w, waiter).Hold)
		w.freed()
		rig.Fired(w, forgotten, 3)
	}, flush, flush, flush)
}
