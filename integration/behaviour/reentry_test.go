package behaviour

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rwlock"
)

func (w *world) reenter(outer *keyhold.Hold, l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	w.Helper()
	h, err := l.TryLock(outer.Context(), opts...)
	w.is(err, nil)
	return h
}

func TestReentryCountsOpenHoldsAndPassesWaiters(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		a, b := w.process(), w.process()
		holds := []*keyhold.Hold{w.lock(a.mu)}
		waiter := b.await(w.ctx, b.rival)
		for depth := 2; depth <= 3; depth++ {
			h := w.reenter(holds[depth-2], a.named(w.name))
			if h.Depth() != depth || !slices.Equal(fencesOf(h), fencesOf(holds[0])) || a.mu.Held(h.Context()) != h {
				w.Errorf("at depth %d: Depth %d, fences %v inside %v", depth, h.Depth(), fencesOf(h), fencesOf(holds[0]))
			}
			w.counted(holds[0], depth)
			holds = append(holds, h)
		}
		for open := 2; open > 0; open-- {
			w.unlock(holds[open])
			w.counted(holds[0], open)
			w.is(holds[open-1].Context().Err(), nil)
		}
		rig.Pending(w, waiter)
		w.unlock(holds[0])
		w.unlock(rig.Granted(w, waiter).Hold)
	})
}

func TestRedisLetsGoWithTheLastHoldInAnyOrder(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		mu := w.process().mu
		outer := w.lock(mu)
		inner := w.reenter(outer, mu)
		w.unlock(outer)
		w.counted(inner, 1)
		w.outlasts(inner, 0)
		w.unlock(inner)
		w.freed()
	})
}

func TestNestedLockOnASemaphoreTakesMorePermits(t *testing.T) {
	everywhere(t, notReentrant, func(w *world) {
		p := w.process()
		outer := w.lock(p.mu)
		_ = w.refused(outer.Context(), p.mu, keyhold.ErrBusy)
		last := w.reenter(outer, w.neighbour(p.clients[0], w.name))
		w.rose(fencesOf(outer), last)
		if last.Depth() != 1 {
			w.Errorf("the depth is %d", last.Depth())
		}
		w.standing(0, outer, last)
		w.unlock(outer, last)

		// So it does when the hold and the request are of one and the same Semaphore.
		one := w.neighbour(p.clients[0], w.name)
		first := w.lock(one)
		second := w.reenter(first, one)
		third := w.reenter(second, one)
		w.standing(0, first, second, third)
		_ = w.refused(third.Context(), one, keyhold.ErrBusy)
	})
}

func TestOnlyTheHoldsContextOnItsOwnClientReenters(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		h := w.lock(p.rival)
		_ = w.refused(w.ctx, p.mu, keyhold.ErrBusy)
		_ = w.refused(h.Context(), w.bystander.mu, keyhold.ErrBusy)
		_ = w.refused(w.lock(p.named(rig.Name())).Context(), p.mu, keyhold.ErrBusy)
		w.unlock(h)
	})
}

func TestReentryReachesPastOtherLocks(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		p := w.process()
		outer := w.lock(p.mu)
		between := w.reenter(outer, p.named(rig.Name()))
		if inner := w.reenter(between, p.mu); between.Depth() != 1 || inner.Depth() != 2 {
			w.Errorf("depths %d and %d, want 1 and 2", between.Depth(), inner.Depth())
		}
		w.counted(outer, 2)
	})
}

func TestGoroutinesThatShareAHoldReenterInTurn(t *testing.T) {
	everywhere(t, func(s setting) bool { return s.reenters && !s.shared }, func(w *world) {
		mu := w.process().mu
		outer := w.lock(mu)
		first := w.reenter(outer, mu)
		_ = w.refused(outer.Context(), mu, keyhold.ErrBusy)
		_ = w.refused(outer.Context(), mu, keyhold.ErrBusy, keyhold.Wait(20*time.Millisecond))
		w.unlock(first)

		const workers = 8
		var inside atomic.Int32
		entered := 0 // guarded by the lock alone
		group, ctx := errgroup.WithContext(outer.Context())
		for range workers {
			group.Go(func() error {
				return mu.Do(ctx, func(ctx context.Context) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						w.Error("two goroutines are inside")
					}
					return mu.Do(ctx, func(context.Context) error { entered++; return nil })
				}, keyhold.Wait(rig.Patience))
			})
		}
		w.is(group.Wait(), nil)
		if entered != workers {
			w.Errorf("%d of %d entered", entered, workers)
		}
		w.counted(outer, 1)
	})
}

func TestGoroutinesThatShareAReadHoldReenterTogether(t *testing.T) {
	everywhere(t, func(s setting) bool { return s.shared }, func(w *world) {
		mu := w.process().mu
		outer := w.lock(mu)
		one, other := w.reenter(outer, mu), w.reenter(outer, mu)
		w.counted(outer, 3)
		w.unlock(one, other, outer)
		w.freed()
	})
}

func TestDetachKeepsValuesAndDropsHoldsAndCancellation(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		ctx, cancel := context.WithTimeout(context.WithValue(w.ctx, valueKey{}, "kept"), time.Hour)
		h := rig.Lock(ctx, w, p.rival)
		detached := keyhold.Detach(h.Context())
		cancel()
		if _, bounded := detached.Deadline(); bounded || detached.Err() != nil || detached.Value(valueKey{}) != "kept" {
			w.Error("the detached context has a deadline, has ended, or lacks the value")
		}
		if keyhold.FromContext(detached) != nil || p.rival.Held(detached) != nil {
			w.Error("the detached context has a hold")
		}
		background := rig.Go(detached, p.mu)
		rig.Pending(w, background)
		w.unlock(h)
		w.rose(fencesOf(h), rig.Granted(w, background).Hold)
	})
}

func TestNestedLimitBoundsOnlyTheNestedHold(t *testing.T) {
	const limit = 500 * time.Millisecond
	variants(t, reentrant, map[string]keyhold.Option{"Lease": keyhold.Lease(limit), "MaxHold": keyhold.MaxHold(limit)},
		func(w *world, opt keyhold.Option) {
			mu := w.process().mu
			outer := w.lock(mu)
			inner := w.reenter(outer, mu, opt)
			if left := w.left(); left < 10*time.Second {
				w.Errorf("the outer lease was cut to %v", left)
			}
			w.lost(inner)
			w.is(inner.Unlock(), keyhold.ErrLost)
			w.outlasts(outer, limit)
			w.unlock(w.reenter(outer, mu))
			w.counted(outer, 1)
			w.unlock(outer)
			w.freed()
		})
}

func TestNestedHoldEndsWithTheOuterLease(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		mu := w.process().mu
		outer := w.lock(mu, keyhold.Lease(ttl))
		inner := w.reenter(outer, mu, keyhold.Lease(time.Hour))
		if left := w.left(); left > ttl {
			w.Errorf("the outer lease grew to %v", left)
		}
		w.lost(inner)
		w.is(outer.Err(), keyhold.ErrLost)
		w.freed()
	})
}

func TestContextThatOutlivedItsHold(t *testing.T) {
	everywhere(t, reentrant, func(w *world) {
		mu := w.process().mu
		released := w.lock(mu)
		w.unlock(released)
		w.freed()
		afresh := rig.Lock(context.WithoutCancel(released.Context()), w, mu)
		if w.rose(fencesOf(released), afresh); afresh.Depth() != 1 {
			w.Errorf("after a release the depth is %d", afresh.Depth())
		}

		w.wipe()
		w.is(afresh.Unlock(), keyhold.ErrLost)
		lost := w.lock(mu, keyhold.Lease(ttl))
		w.lost(lost)
		_ = w.refused(context.WithoutCancel(lost.Context()), mu, keyhold.ErrLost)
		w.freed()
	})
}

func TestReadInsideWritePassesAndWriteInsideReadFails(t *testing.T) {
	everywhere(t, readWrite, func(w *world) {
		rw, b := rwlock.New(w.process().clients[0], w.name), w.process()
		write := w.lock(rw.Write())
		waiter := b.await(w.ctx, b.rival)
		w.unlock(w.reenter(write, rw.Read()), write)
		w.unlock(rig.Granted(w, waiter).Hold)

		read := w.lock(rw.Read())
		w.is(rig.Receive(w, "the upgrade", rig.Go(read.Context(), rw.Write())).Err, rwlock.ErrUpgrade)
		w.outlasts(read, 0)
	})
}

func TestDowngradeLeavesNoGapAndIsRenewed(t *testing.T) {
	everywhere(t, readWrite, func(w *world) {
		a, b := w.process(shortTTL), w.process(shortTTL)
		rw := rwlock.New(a.clients[0], w.name)
		write := w.lock(rw.Write())
		var readers []<-chan rig.Outcome
		for _, p := range []*process{b, a, b} {
			readers = append(readers, p.await(w.ctx, rwlock.New(p.clients[0], w.name).Read()))
		}
		writer := b.await(w.ctx, b.rival)
		read, err := rw.Downgrade(write)
		w.is(err, nil)
		if read.Fence() != write.Fence() {
			w.Errorf("the fence went from %d to %d", write.Fence(), read.Fence())
		}
		w.is(write.Err(), keyhold.ErrReleased)
		w.is(write.Unlock(), keyhold.ErrReleased)
		w.is(read.Context().Err(), nil)

		var together []*keyhold.Hold
		for _, reader := range readers {
			together = append(together, rig.Granted(w, reader).Hold)
		}
		w.standing(1, append(together, read)...)
		w.unlock(together...)
		w.outlasts(read, 3*ttl)
		w.standing(1, read)
		markers := slices.DeleteFunc(slices.Collect(maps.Keys(w.keys())), func(key string) bool {
			return !strings.HasPrefix(key, "{"+w.name+"}:")
		})
		if want := "{" + w.name + "}:" + read.Owner() + ":rwlock_timeout:1"; !slices.Equal(markers, []string{want}) {
			w.Errorf("got markers %q, want only %q", markers, want)
		}
		rig.Pending(w, writer)
		w.unlock(read)
		w.unlock(rig.Granted(w, writer).Hold)
	})
}
