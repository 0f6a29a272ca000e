package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// This file has the ways in which a wait ends without the lock.

// dismiss ends the wait of w with err. The next local waiter takes r over, and if
// there is none r is given up. The receipt is for the removal of its place.
func (r *request) dismiss(w *waiter, err error) Receipt {
	removal := Done
	if r.inQueue() && r.lock.outage() == nil && r.waiter == w {
		removal = NewOutcome()
	}
	if w.finish(err); r.waiter != w {
		return Done
	}
	if next := r.firstLocal(); next != nil {
		r.serve(next.leaveLocalQueue())
		return Done
	}
	r.token.release(time.Time{}, removal)
	r.end(nil)
	return removal
}

// visitWaiters visits the local queue from its newest waiter for as long as visit
// reports true, and then the waiter that r asks for. Each may be dismissed meanwhile.
func (r *request) visitWaiters(visit func(*waiter) bool) {
	if local := r.localQueue(); local != nil {
		for e := local.Back(); e != nil; {
			w := e.Value.(*waiter)
			if e = e.Prev(); !visit(w) {
				break
			}
		}
	}
	if r.state != ended && r.waiter.state != finished {
		visit(r.waiter)
	}
}

func (r *request) dismissAll(err error) {
	r.visitWaiters(func(w *waiter) bool {
		r.dismiss(w, err)
		return true
	})
}

// answerWaiters tells the waiters that Redis has spoken, which ends the wait of
// those who are overdue. In the local queue only the newest can be unanswered.
func (r *request) answerWaiters() {
	r.visitWaiters(func(w *waiter) bool {
		if w.state == overdue {
			r.dismiss(w, r.obstacle(w))
			return true
		}
		return waiterTransitions.Move(&w.state, waiting)
	})
}

// obstacle is why w is still waiting. A first lack of replicas may be an old count of them.
func (r *request) obstacle(w *waiter) error {
	switch outage := r.lock.outage(); {
	case outage != nil && (r.lock.contention.outage.Failures > 1 || !errors.Is(outage, health.ErrUnacknowledged)):
		return outage
	case r.state == asking && r.outage != nil:
		return r.outage.Err // another request's answer says nothing of who is in this one's way
	case r.state == held:
		return errs.Busy(r.token.owner)
	case r.waiter == w && w.late != nil:
		return w.late.Err
	}
	return errs.Busy(r.place.holder)
}

// onFailure dismisses the waiters that have tried for long enough, and has the call
// sent again for the rest.
func (r *request) onFailure(err error) {
	c := r.token.client
	r.outage = cmp.Or(r.outage, new(retry.Outage))
	r.outage.Add(err)
	switch {
	case !errs.IsOutage(err) || r.waiter.try && c.Retry.Brief().GivesUp(r.outage, time.Time{}):
		r.dismissAll(err)
	case !r.waiter.try:
		r.rideOut(err)
	}
	if r.state != ended && !r.resending {
		r.resending = true
		c.after(c.Retry.Pause(r.outage), r.sendAgain)
	}
}

// onExpired follows a first call that a backlog kept from being sent in time. That was
// its own waiter's time, so any other is asked for anew.
func (r *request) onExpired(err error) {
	if r.settings == &r.waiter.settings {
		r.dismiss(r.waiter, err)
	}
	if r.state != ended {
		r.ask(transport.Fresh, 0)
	}
}

// rideOut records the outage for the whole lock, since one poll serves all its places.
func (r *request) rideOut(err error) {
	policy, outage := r.token.client.Retry, &r.lock.contend().outage
	// One lost reply is no answer. Nor is the first lack of replicas, whose count may be old.
	miscounted := errors.Is(err, health.ErrUnacknowledged) && !errors.Is(outage.Err, health.ErrUnacknowledged)
	if outage.Add(err); r.outage.Failures > 1 && !miscounted {
		r.answerWaiters()
	}
	if policy.GivesUp(outage, time.Time{}) {
		r.visitWaiters(func(w *waiter) bool {
			if policy.GivesUp(outage, *cmp.Or(w.arrived, &time.Time{})) {
				r.dismiss(w, err)
			}
			return true
		})
	}
}

// sendAgain lets new callers go first, since after a fault every waiter tries again at once.
func (r *request) sendAgain() {
	switch r.resending = false; {
	case r.state == confirming:
		r.poll(transport.Handover)
	case r.state != asking:
		r.poll(transport.Background)
	case r.waiter.try:
		r.ask(transport.Fresh, 0)
	default:
		r.ask(transport.Background, 0)
	}
}

// recovered forgets the failures before an answer. One that the replicas did not
// acknowledge says nothing for the lock's other requests.
func (r *request) recovered(late, acknowledged bool) {
	if r.outage = nil; !late {
		r.waiter.late = nil
	}
	if busy := r.lock.contention; busy != nil && !r.waiter.try && acknowledged {
		r.pollOthersAfterFault()
		busy.outage = retry.Outage{}
	}
}

// stepBack follows a grant that ran out before its reply came. That is the fault of
// its waiter's short lease, so that waiter alone sees the error, and it goes behind
// all others, here and in Redis.
func (r *request) stepBack() {
	w := r.waiter
	r.place.holder, w.late = r.token.owner, cmp.Or(w.late, new(retry.Outage))
	if !r.token.client.Retry.Again(w.late, errs.ErrLate) {
		r.dismiss(w, errs.ErrLate)
	}
	if r.answerWaiters(); r.state == ended {
		return
	}
	if next := r.firstLocal(); next != nil && r.waiter == w {
		w.local = r.localQueue().PushBack(w)
		r.serve(next.leaveLocalQueue())
	}
	r.token.release(time.Time{}, Done)
	r.end(r.waiter).ask(transport.Background, 0)
}
