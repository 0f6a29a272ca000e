package behaviour

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// interrupt cancels a Lock call on l once caught returns, and checks that Lock
// does not wait for a call that is stuck.
func (w *world) interrupt(l keyhold.Locker, caught func()) {
	w.Helper()
	ctx, cancel := context.WithCancel(w.ctx)
	outcome := rig.Go(ctx, l)
	caught()
	cancel()
	cancelled := time.Now()
	w.is(rig.Receive(w, "the cancelled Lock", outcome).Err, context.Canceled)
	w.within(slack, cancelled, "returning from a cancelled Lock")
}

func TestEndedContextTakesNothing(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p, why := w.process(), errors.New("the customer left")
		calls := p.proxy.Count(faultproxy.Script())
		ctx, cancel := context.WithCancelCause(w.ctx)
		cancel(why)
		w.is(w.refused(ctx, p.mu, context.Canceled), why)
		if calls.Fired() > 0 || w.stored() > 0 {
			w.Errorf("%d calls, %d keys", calls.Fired(), w.stored())
		}
	})
}

func TestCancelWhileTheReplyIsOnItsWay(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		stuck, renewals := p.once(faultproxy.HoldReply(), acquiring...), p.count("renew")
		w.interrupt(p.mu, func() { w.covered(stuck); w.settled() })
		w.freed()
		stuck.Release()
		w.fallsSilent(p, 300*time.Millisecond)
		if renewals.Fired() > 0 || w.stored() > 0 {
			w.Errorf("%d renewals, %d keys", renewals.Fired(), w.stored())
		}
	})
}

func TestCancelledRequestThatLandsAfterTheCleanUp(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		late, cleanUp := p.once(faultproxy.HoldRequest(), acquiring...), p.executed("release")
		w.interrupt(p.mu, func() { w.covered(late) })
		w.covered(cleanUp)
		p.close() // so that nothing can clean up a second time
		rig.Deliver(w, late)
		if w.stored() > 0 {
			w.Error("the late request took the lock")
		}
	})
}

func TestCancelledRequestThatLandsAlmostATTLLate(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const lease = 6 * time.Second
		p := w.process(keyhold.WithTTL(lease))
		late, start := p.once(faultproxy.HoldRequest(), acquiring...), time.Now()
		w.interrupt(p.mu, func() { w.covered(late) })
		time.Sleep(time.Until(start.Add(lease * 9 / 10)))
		p.close()
		rig.Deliver(w, late)
		if w.stored() > 0 {
			w.Error("the late request took the lock")
		}
	})
}

func TestCancelledRequestThatLandsLateTakesNoPlace(t *testing.T) {
	everywhere(t, queueing, func(w *world) {
		h, p := w.lock(w.bystander.rival), w.process()
		late := p.once(faultproxy.HoldRequest(), "join")
		var cleanUp *faultproxy.Rule
		w.interrupt(p.mu, func() { rig.Fired(w, late, 1); cleanUp = p.executed("release") })
		rig.Fired(w, cleanUp, 1)
		p.close()
		rig.Deliver(w, late)
		if waiters := w.state().Waiters; len(waiters) > 0 {
			w.Errorf("the queue has %v", waiters)
		}
		w.unlock(h)
		if w.stored() > 0 {
			w.Error("the lock was handed to a ghost")
		}
	})
}

func TestDeadlineIsKeptWhileRepliesAreSlow(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const deadline = 300 * time.Millisecond
		p := w.process()
		slow := p.on(faultproxy.DelayReply(deadline+slack+time.Second), acquiring...)
		ctx, cancel := context.WithTimeout(w.ctx, deadline)
		defer cancel()
		start := time.Now()
		_, err := p.mu.Lock(ctx)
		w.is(err, context.DeadlineExceeded)
		w.within(deadline+slack, start, "Lock")
		w.covered(slow)
		w.freed()
	})
}

func TestWaitersThatGiveUpLeaveTheQueueAtOnce(t *testing.T) {
	everywhere(t, all, func(w *world) {
		h, p := w.lock(w.bystander.rival), w.process()
		// A place that was merely abandoned would stay for two seconds or more.
		rig.AtBest(w, "the time to empty the queue", time.Second, func() time.Duration {
			for range 5 {
				_ = w.refused(w.ctx, p.mu, keyhold.ErrBusy, keyhold.Wait(5*time.Millisecond))
			}
			w.queued(0)
			ctx, cancel := context.WithCancel(w.ctx)
			waiter := p.await(ctx, p.mu)
			cancel()
			start := time.Now()
			w.is(rig.Receive(w, "the cancelled Lock", waiter).Err, context.Canceled)
			w.queued(0)
			return time.Since(start)
		})
		w.unlock(h)
		w.freed()
	})
}

func TestGrantDuringAnOutageIsUndoneOnceRedisIsBack(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		stuck := p.once(faultproxy.HoldReply(), acquiring...)
		outcome := rig.Go(w.ctx, p.mu, keyhold.Wait(0))
		w.covered(stuck)
		p.disconnect()
		w.is(rig.Receive(w, "the attempt", outcome).Err, keyhold.ErrUnavailable)
		w.settled()
		p.proxy.Heal()
		w.freed()
	})
}

func TestCancelledMultiLockKeepsNoMember(t *testing.T) {
	everywhere(t, composite, func(w *world) {
		p, last := w.process(), w.name+w.members[len(w.members)-1].suffix
		h := w.lock(fairlock.New(w.bystander.clients[0], last))
		joined := p.executed("join")
		w.interrupt(p.mu, func() { rig.Fired(w, joined, 1); w.settled() })
		w.unlock(h)
		w.freed()
	})
}
