package engine

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/internal/states"
	"github.com/keyhold-go/keyhold/internal/transport"
)

type waiterState uint8

const (
	unanswered waiterState = iota // Redis has said nothing since it came
	overdue                       // the same, past its deadline, so the first answer ends its wait
	waiting
	finished // it has the lock, or an error
)

var waiterTransitions = states.Table[waiterState]{
	unanswered: {overdue, waiting, finished},
	overdue:    {finished},
	waiting:    {finished},
	finished:   {},
}

// A waiter is one call to Lock, and then its hold. It is the [Grant] of a [Lock].
type waiter struct {
	asked    *Lock
	settings lease.Settings
	holder   lease.Holder
	outcome  Outcome // of the wait, and later of the release
	try      bool
	member   bool // of a multi-lock
	leaving  bool // it is time for it to step aside
	state    waiterState

	lock    *lockState
	request *request      // that asks for it or holds for it; nil while it is in the local queue
	local   *list.Element // while it is in the local queue
	fence   int64

	arrived *time.Time    // set only if it came during an outage
	late    *retry.Outage // the grants in a row that ran out before their reply came
}

// A freeLock is all that a lock needs for as long as nobody else wants it.
type freeLock struct {
	lock    lockState
	request request
	waiter  waiter
}

// Begin implements [Target]. Unless the attempt is a try, it waits its turn and
// rides out outages.
func (l *Lock) Begin(o Options, holder lease.Holder) Grant {
	c := l.Client
	caller := waiter{asked: l, settings: o.Settings(l.TTL), holder: holder, outcome: NewOutcome(), try: o.Try, member: o.Member}
	if l.Access == Shared {
		caller.settings.Trust = rules.ReadTrust
	}
	if err := c.Admit(); err != nil {
		caller.outcome <- err
		return new(caller)
	}
	expires := o.expires()
	c.mu.Lock()
	defer c.unlock()
	if c.state != open {
		c.Leave()
		caller.outcome <- errs.ErrClosed
		return new(caller)
	}
	lock := c.locks[lockID{l.Rule, l.Key}]
	if lock == nil {
		free := &freeLock{waiter: caller}
		free.lock.open(l)
		free.waiter.enter(&free.lock)
		free.request.init(&free.waiter).ask(transport.Fresh, expires)
		return &free.waiter
	}
	w := new(caller)
	if w.enter(lock); lock.sharedRequest != nil && !w.try {
		lock.queueLocally(w)
	} else {
		new(request).init(w).ask(transport.Fresh, expires)
	}
	return w
}

func (w *waiter) enter(lock *lockState) {
	w.lock = lock
	if lock.waiters++; lock.outage() != nil {
		w.arrived = new(time.Now())
	}
}

// finish ends the wait, with the lock if err is nil.
func (w *waiter) finish(err error) {
	waiterTransitions.Move(&w.state, finished)
	w.lock.waiterLeft(w)
	w.lock.client.Leave()
	w.lock.client.post(w.outcome, err)
}

// Await implements [Grant].
func (w *waiter) Await(ctx context.Context, deadline time.Time) error {
	select {
	case err := <-w.outcome:
		return err
	default:
	}
	contextDeadline, _ := ctx.Deadline()
	if due := earlier(deadline, contextDeadline); !due.IsZero() && !w.try {
		if over, err := w.awaitNotice(ctx, due); over {
			return err
		}
		w.lock.client.locked(w.stepAside)
	}
	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	for over := false; ; over = true {
		select {
		case err := <-w.outcome:
			aside, early := errors.AsType[steppedAside](err)
			switch {
			case early && over:
				return aside.error
			case early:
				return w.sitOut(ctx, expired, aside.error)
			}
			return err
		case <-ctx.Done():
			return w.cancel(ctx.Err())
		case <-expired:
			WaitFor(w.expire(), LeaveWait)
		}
	}
}

// expire ends the wait, or leaves that to the first answer.
func (w *waiter) expire() Receipt {
	w.lock.client.mu.Lock()
	defer w.lock.client.unlock()
	if waiterTransitions.Move(&w.state, overdue) || w.state == finished {
		return Done
	}
	r := w.servedBy()
	return r.dismiss(w, r.obstacle(w))
}

func (w *waiter) cancel(err error) error {
	var cleanUp Receipt = Done
	w.lock.client.locked(func() {
		if w.state == finished {
			return
		}
		// One failure may be a lost reply, or an old count of replicas.
		if outage := w.lock.outage(); outage != nil && w.lock.contention.outage.Failures > 1 {
			err = fmt.Errorf("%w, while %w", err, outage)
		}
		cleanUp = w.servedBy().dismiss(w, err)
	})
	if <-w.outcome == nil {
		cleanUp = w.Release(time.Time{}) // the grant raced the cancellation
	}
	WaitFor(cleanUp, LeaveWait)
	return err
}

func (w *waiter) servedBy() *request {
	if w.local != nil {
		return w.lock.sharedRequest
	}
	return w.request
}

// Fence implements [Grant].
func (w *waiter) Fence() int64 { return w.fence }

// Owner implements [Grant].
func (w *waiter) Owner() string { return w.request.token.owner }

// Lease implements [Grant].
func (w *waiter) Lease() *lease.Lease { return &w.request.lease }

// Recount implements [Grant]. A writer with no exclusive hold left becomes a
// reader here, before Redis hears of it.
func (w *waiter) Recount(count Count, to Reporter) {
	r := w.request
	r.token.client.mu.Lock()
	defer r.token.client.unlock()
	if count.Exclusive == 0 && r.token.need == rules.NeedWrite {
		r.token.need = rules.NeedRead
		r.lease.Distrust(rules.ReadTrust)
	}
	r.token.recount(count, to)
}

// Release implements [Grant].
func (w *waiter) Release(keepUntil time.Time) Receipt {
	r := w.request
	r.token.client.mu.Lock()
	defer r.token.client.unlock()
	if r.state == held {
		return r.passOn(keepUntil, w.outcome)
	}
	r.token.release(keepUntil, w.outcome) // it was lost, or the client was closed
	return w.outcome
}
