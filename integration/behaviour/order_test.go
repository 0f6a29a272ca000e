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

// servedInOrder queues one waiter for each of arrivals, lets them wait for d, and
// checks that they get the lock in that order.
func (w *world) servedInOrder(d time.Duration, arrivals ...*process) {
	h := w.lock(w.bystander.rival)
	var waiters []<-chan rig.Outcome
	for i, p := range arrivals {
		waiters = append(waiters, p.await(w.ctx, []keyhold.Locker{p.mu, p.rival}[i%2]))
	}
	w.outlasts(h, d)
	for i, waiter := range waiters {
		w.unlock(h)
		h = rig.Granted(w, waiter).Hold
		for j := i + 1; j < len(waiters); j++ {
			if len(waiters[j]) > 0 {
				w.Fatalf("waiter %d is in beside waiter %d", j, i)
			}
		}
	}
}

func TestClientsKeepTheirRankHoweverLongTheyWait(t *testing.T) {
	everywhere(t, queueing, func(w *world) {
		// That is longer than a place lives unrefreshed.
		w.servedInOrder(5500*time.Millisecond, w.process(), w.process(), w.process(), w.process())
	})
}

func TestGoroutinesAreServedInArrivalOrder(t *testing.T) {
	everywhere(t, inArrivalOrder, func(w *world) {
		a, b := w.process(), w.process()
		w.servedInOrder(0, a, b, a, a, b, b, a)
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
		rig.Granted(w, waiter)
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
