package behaviour

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
)

type valueKey struct{}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestHoldDescribesItself(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process(keyhold.WithLabel("till 7"))
		h := w.lock(p.mu)
		if !strings.HasPrefix(h.Name(), w.name) || h.Depth() != 1 || len(partsOf(h)) != len(w.members) {
			w.Errorf("name %q, depth %d, parts %d", h.Name(), h.Depth(), len(h.Parts()))
		}
		if composite(w.setting) && (h.Fence() != 0 || h.Parts()[0].Name() != w.name+":second") {
			w.Errorf("a multi-lock has fence %d, and %q as its first argument", h.Fence(), h.Parts()[0].Name())
		}
		w.rose(nil, h)
		for _, part := range partsOf(h) {
			owner := strings.TrimSuffix(part.Owner(), ":write")
			if !strings.HasPrefix(owner, p.clients[0].ID()+":") || !strings.HasSuffix(owner, "@till 7") {
				w.Errorf("owner %q is not <client>:<token>@<label>", part.Owner())
			}
		}
		w.settled()
		if holders := w.state().Holders; len(holders) != 1 || holders[0].Label != "till 7" || holders[0].Count != 1 {
			w.Errorf("Inspect shows %+v", holders)
		}
	})
}

func TestUnlockEndsTheHoldForGood(t *testing.T) {
	everywhere(t, all, func(w *world) {
		h := w.lock(w.process().mu)
		ctx, done := h.Context(), h.Done()
		if h.Err() != nil || ctx.Err() != nil || closed(done) {
			w.Fatalf("an open hold has error %v, and its context %v", h.Err(), ctx.Err())
		}
		w.taken()

		unlocked := make(chan error)
		go func() { unlocked <- h.Unlock() }()
		w.is(rig.Receive(w, "Unlock in another goroutine", unlocked), nil)
		if !closed(done) || !closed(ctx.Done()) {
			w.Error("Done or the context is still open")
		}
		w.is(context.Cause(ctx), keyhold.ErrReleased)
		w.is(h.Unlock(), keyhold.ErrReleased)
		w.is(h.Err(), keyhold.ErrReleased)
		next, err := w.bystander.rival.TryLock(w.ctx)
		w.is(err, nil)
		w.unlock(next)
		w.freed()
	})
}

func TestFailedLockGivesAHarmlessNilHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		w.lock(w.bystander.rival)
		h, err := w.process().mu.TryLock(w.ctx)
		w.is(err, keyhold.ErrBusy)
		w.is(h.Unlock(), keyhold.ErrReleased)
		if h != nil || h.Fence() != 0 {
			w.Errorf("got hold %v", h)
		}
		w.taken()
	})
}

func TestOldHandleNeverFreesANewerHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		released := w.lock(p.mu)
		w.unlock(released)
		w.freed()
		lost := w.lock(p.mu)
		w.wipe()
		current := w.lock(p.named(w.name), keyhold.Wait(0))
		w.is(released.Unlock(), keyhold.ErrReleased)
		w.is(lost.Unlock(), keyhold.ErrLost)
		w.taken()
		w.unlock(current)
	})
}

func TestHeldFindsOnlyThisLocksOpenHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.mu)
		other := rig.Lock(h.Context(), w, p.named(rig.Name()))
		ctx := context.WithoutCancel(other.Context())
		if keyhold.FromContext(ctx) != other || keyhold.FromContext(w.ctx) != nil {
			w.Error("FromContext is not the innermost hold")
		}
		p.proxy.BlackHole() // Held does no I/O
		if p.mu.Held(ctx) != h || p.named(w.name).Held(ctx) != h {
			w.Error("Held misses the hold behind another lock's")
		}
		if p.mu.Held(w.ctx) != nil || p.named(rig.Name()).Held(ctx) != nil || w.bystander.mu.Held(ctx) != nil {
			w.Error("Held finds a hold in another context, of another name or of another client")
		}
		p.proxy.Heal()
		w.unlock(h)
		if p.mu.Held(ctx) != nil {
			w.Error("Held finds a released hold")
		}
	})
}

func TestCancellingEndsTheContextButNotTheHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		ctx, cancel := context.WithCancel(context.WithValue(w.ctx, valueKey{}, "kept"))
		h := rig.Lock(ctx, w, w.process(shortTTL).mu)
		cancel()
		w.is(h.Context().Err(), context.Canceled)
		if h.Context().Value(valueKey{}) != "kept" {
			w.Error("the hold's context lacks its parent's value")
		}
		w.outlasts(h, ttl+ttl/4)
		w.unlock(h)
	})
}

func TestUnlockAfterCancelWakesTheWaiter(t *testing.T) {
	everywhere(t, all, func(w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		h := rig.Lock(ctx, w, w.process().mu)
		b := w.process()
		waiter := b.await(w.ctx, b.rival)
		cancel()
		rig.Pending(w, waiter)
		w.unlock(h)
		w.unlock(rig.Granted(w, waiter).Hold)
		w.freed()
	})
}

func TestDoRunsUnderTheLockAndReturnsTheErrorUnchanged(t *testing.T) {
	everywhere(t, all, func(w *world) {
		mu := w.process().mu
		for _, want := range []error{nil, errors.New("out of stock")} {
			ran := false
			err := mu.Do(w.ctx, func(ctx context.Context) error {
				ran = mu.Held(ctx) != nil
				w.taken()
				return want
			})
			if !ran || err != want { //nolint:errorlint // it must be the very same error
				w.Fatalf("ran under the lock: %t; got %v, want %v", ran, err, want)
			}
			w.freed()
		}

		w.lock(w.bystander.rival)
		w.is(mu.Do(w.ctx, func(context.Context) error {
			w.Error("the function ran without the lock")
			return nil
		}, keyhold.Wait(0)), keyhold.ErrBusy)
	})
}

func TestDoUnlocksOnPanic(t *testing.T) {
	everywhere(t, all, func(w *world) {
		mu := w.process().mu
		defer func() {
			if got := recover(); got != "boom" {
				w.Fatalf("recovered %v", got)
			}
			w.freed()
		}()
		w.Error("Do returned", mu.Do(w.ctx, func(context.Context) error { panic("boom") }))
	})
}

func TestDoJoinsTheEndOfTheHoldToTheError(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p, failed := w.process(), errors.New("out of stock")
		err := p.mu.Do(w.ctx, func(context.Context) error {
			w.wipe()
			return failed
		})
		w.is(err, failed)
		w.is(err, keyhold.ErrLost)

		w.is(p.mu.Do(w.ctx, func(ctx context.Context) error {
			p.close()
			w.is(context.Cause(ctx), keyhold.ErrClosed)
			return nil
		}), keyhold.ErrClosed)
		w.freed()
	})
}
