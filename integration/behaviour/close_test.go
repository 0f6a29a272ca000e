package behaviour

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestCloseEndsHoldsButFreesNoLock(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.mu)
		ctx := h.Context()
		p.close()
		p.close()
		if !closed(h.Done()) {
			w.Error("Done is still open")
		}
		w.is(h.Err(), keyhold.ErrClosed)
		w.is(context.Cause(ctx), keyhold.ErrClosed)
		_ = w.refused(w.ctx, p.named(rig.Name()), keyhold.ErrClosed)
		w.taken()
		for _, rdb := range p.rdbs {
			w.is(rdb.Exists(w.ctx, w.name).Err(), nil)
		}

		w.is(h.Unlock(), keyhold.ErrClosed)
		w.freed()
	})
}

func TestCloseStopsRenewal(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process(shortTTL)
		w.lock(p.mu)
		p.close()
		start := time.Now()
		w.lock(w.bystander.rival)
		w.within(ttl+slack, start, "the lease running out")
	})
}

func TestCloseFailsWaitersAndLeavesNoPlaceAndNoGoroutine(t *testing.T) {
	note, check := goroutinesReturn(t)
	alone(t, all, func(w *world, meet func()) {
		p := w.process()
		h := w.lock(w.bystander.rival)
		w.settled()
		meet()
		own := w.lock(p.named(w.name + ":own"))
		waiters := []<-chan rig.Outcome{p.await(w.ctx, p.mu), rig.Go(w.ctx, p.rivalOf(w.name+":own"))}
		rig.Pending(w, waiters[1])
		p.close()
		for _, waiter := range waiters {
			w.is(rig.Receive(w, "the waiter", waiter).Err, keyhold.ErrClosed)
		}
		if waiters := w.state().Waiters; len(waiters) > 0 {
			w.Errorf("the queue has %v", waiters)
		}
		w.is(own.Unlock(), keyhold.ErrClosed)
		w.unlock(h)
		w.freed()
		p.proxy.Cut() // the proxy has goroutines for each pooled connection
		meet()
	}, note, check)
}

func TestCloseWaitsForAPendingRelease(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.mu)
		failing := p.on(faultproxy.Fail("LOADING Redis is loading the dataset in memory"), "release")
		go func() { _ = h.Unlock() }()
		w.covered(failing)
		time.AfterFunc(300*time.Millisecond, failing.Remove)
		p.close()
		if w.stored() > 0 {
			w.Error("Close returned before the release was done")
		}
	})
}

func TestCloseGivesUpOnAReleaseThatHangs(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.mu)
		stuck := p.on(faultproxy.HoldRequest(), "release")
		go func() { _ = h.Unlock() }()
		w.covered(stuck)
		start := time.Now()
		p.close()
		w.within(unlockBound+slack, start, "Close")
	})
}
