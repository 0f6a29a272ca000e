package behaviour

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// queue has each of arrivals wait, in that order. They take turns at the lock and
// at its rival, so that no waiter can be in beside the one before it.
func (w *world) queue(arrivals ...*process) (waiters []<-chan rig.Outcome) {
	for i, p := range arrivals {
		waiters = append(waiters, p.await(w.ctx, []keyhold.Locker{p.mu, p.rival}[i%2]))
	}
	return waiters
}

// servedInOrder checks that each release, from that of h on, lets in the next of
// waiters and nobody else.
func (w *world) servedInOrder(h *keyhold.Hold, waiters []<-chan rig.Outcome) {
	for i, waiter := range waiters {
		fences := fencesOf(h)
		w.unlock(h)
		h = rig.Granted(w, waiter).Hold
		w.rose(fences, h)
		w.standing(len(waiters)-i-1, h)
		for j := i + 1; j < len(waiters); j++ {
			if len(waiters[j]) > 0 {
				w.Fatalf("waiter %d is in beside waiter %d", j, i)
			}
		}
	}
	w.unlock(h)
}

func TestClientsKeepTheirRankHoweverLongTheyWait(t *testing.T) {
	everywhere(t, queueing, func(w *world) {
		first := w.process(shortTTL)
		third := first
		if !w.fifo { // where a client has only one place
			third = w.process(shortTTL)
		}
		h, waiters := w.lock(w.bystander.rival), w.queue(first, w.process(), third, w.process())
		w.outlasts(h, 6*time.Second) // longer than the TTL, and than a place lives unrefreshed
		w.servedInOrder(h, append(waiters, w.queue(w.process())...))
	})
}

func TestGoroutinesAreServedInArrivalOrder(t *testing.T) {
	everywhere(t, inArrivalOrder, func(w *world) {
		a, b, c := w.process(), w.process(), w.process()
		h, waiters := w.lock(a.rival), w.queue(b, a, a, c, b, b, a, c, c, a, b, c)
		w.taken()
		w.servedInOrder(h, waiters)
	})
}

func TestTryLockDoesNotOvertakeAWaiter(t *testing.T) {
	everywhere(t, inArrivalOrder, func(w *world) {
		w.lock(w.bystander.rival)
		p := w.process()
		waiter := p.await(w.ctx, p.rival)
		asleep := p.on(faultproxy.HoldRequest(), "poll")
		w.wipe()
		_ = w.refused(w.ctx, w.bystander.mu, keyhold.ErrBusy)
		asleep.Release()
		w.standing(0, rig.Granted(w, waiter).Hold)
	})
}

func TestSmallRequestDoesNotOvertakeALargeOne(t *testing.T) {
	everywhere(t, withNeighbour, func(w *world) {
		h, p := w.lock(w.bystander.mu), w.process()
		small := w.neighbour(p.clients[0], w.name)
		large := p.await(w.ctx, p.rival)
		_ = w.refused(w.ctx, small, keyhold.ErrBusy)
		behind := p.await(w.ctx, small)
		rig.Pending(w, behind)
		w.unlock(h)
		w.unlock(rig.Granted(w, large).Hold)
		rig.Granted(w, behind)
	})
}

func TestBusyClientDoesNotStarveAnother(t *testing.T) {
	heavy(t, queueing, func(w *world) {
		greedy, modest := w.process(), w.process()
		ctx, stop := context.WithCancel(w.ctx)
		var loops, started sync.WaitGroup
		defer loops.Wait()
		defer stop()
		for range 4 {
			started.Add(1)
			first := sync.OnceFunc(started.Done)
			loops.Go(func() {
				defer first()
				for greedy.mu.Do(ctx, func(context.Context) error { first(); time.Sleep(5 * time.Millisecond); return nil }) == nil {
					continue
				}
				if ctx.Err() == nil {
					w.Error("the busy client failed")
				}
			})
		}
		started.Wait()
		for range 3 {
			w.unlock(w.lock(modest.rival))
		}
	})
}
