package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// How long a ballot waits for the rest once a majority has answered. The short
// grace is for a question that will be asked again.
const (
	shortGrace = 4 * time.Millisecond
	longGrace  = 250 * time.Millisecond
)

// lastingSplits is how many attempts in a row must lose a minority to one holder before the
// next waits for a slow server. A rival's attempt is gone sooner than that.
const lastingSplits = 3

// A waiter is what one call to Lock remembers between its attempts.
type waiter struct {
	*grant
	retry   retry.Policy
	arrived time.Time
	tried   bool            // it has made an attempt of its own
	undone  engine.Receipts // of the latest attempt that failed
	// late is the attempts in a row that took longer than the lease. They are the fault
	// of this caller's options, so no other waiter hears of them.
	late      retry.Outage
	lateOwner string // of the last of them
	// refusals has an entry for each client: nil once that has counted this caller in.
	refusals []error
}

// Await implements [engine.Grant].
func (g *grant) Await(ctx context.Context, _ time.Time) error {
	untilClosed, stop := context.WithCancel(ctx)
	defer stop()
	g.detach = engine.Attach(g.clients, func(cause error) {
		g.lease.End(cause)
		stop()
	})
	w := waiter{grant: g, retry: g.clients[0].Retry.For(g.TTL), arrived: time.Now()}
	err := w.acquire(untilClosed)
	if err == nil {
		return nil
	}
	g.detach()
	engine.WaitFor(w.undone, engine.LeaveWait)
	if untilClosed.Err() != nil && ctx.Err() == nil {
		return errs.ErrClosed
	}
	return err
}

func (w *waiter) acquire(ctx context.Context) error {
	defer w.leaveClients()
	if err := w.enterClients(); err != nil {
		return err
	}
	var leave func()
	w.room, leave = w.enterRoom()
	defer leave()
	wait := lease.Forever
	if !w.options.Deadline.IsZero() {
		wait = w.options.Deadline.Sub(w.arrived)
	}
	if w.options.Try || !w.room.answersFor(wait) {
		grace := shortGrace
		if w.options.Try || wait < poll.Every {
			grace = longGrace
		}
		// The deadline never cuts the first attempt short.
		if err := w.tryOnce(ctx, w.newAttempt(), grace); w.options.Try || !mayPass(err) {
			return err
		}
	} else {
		w.room.Within(wait / 2) // so that its answer is not older than its call
	}

	untilDeadline, stop := w.options.UntilDeadline(ctx)
	defer stop()
	err := w.takeTurns(ctx, untilDeadline)
	if ended := untilDeadline.Err(); ended == nil || !errors.Is(err, ended) {
		return err
	}
	if ctx.Err() == nil && w.unanswered() {
		return w.tryOwed(ctx, w.newAttempt(), longGrace)
	}
	switch obstacle := cmp.Or(w.late.Err, w.room.latest().obstacle); {
	case ctx.Err() == nil:
		return obstacle
	case errors.Is(obstacle, errs.ErrUnavailable):
		return fmt.Errorf("%w, while %w", ctx.Err(), obstacle)
	}
	return ctx.Err()
}

// unanswered reports whether all that the caller knows is older than its call. It is then
// still owed a first attempt, whatever its deadline.
func (w *waiter) unanswered() bool {
	return !w.tried && w.room.latest().attempt.start.Before(w.arrived)
}

// tryOwed makes that attempt. The caller has had its wait, so past the deadline it gets the
// time for an answer, and does not sit through the timeouts of servers that have fallen silent.
func (w *waiter) tryOwed(ctx context.Context, a *attempt, grace time.Duration) error {
	extended := w.options
	if !extended.Deadline.IsZero() {
		extended.Deadline = extended.Deadline.Add(grace + poll.Deaf + 3*w.room.roundTrip(w.majority()))
	}
	bounded, stop := extended.UntilDeadline(ctx)
	defer stop()
	err := w.tryOnce(bounded, a, grace)
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return errs.Permanent(engine.ErrUnconfirmed)
	}
	return err
}

// enterClients counts the caller against the limit of each client that has yet to admit it.
// One that is overloaded is like a server that is down, so a majority is enough.
func (w *waiter) enterClients() error {
	first := w.refusals == nil
	if first {
		w.refusals = make([]error, len(w.clients))
	}
	t := tally{voters: len(w.clients), needed: w.majority()}
	for i, c := range w.clients {
		if first || w.refusals[i] != nil {
			w.refusals[i] = c.Admit()
		}
		if w.refusals[i] != nil {
			t.fail(w.refusals[i])
		}
	}
	return t.err(nil)
}

func (w *waiter) leaveClients() {
	for i, c := range w.clients {
		if w.refusals[i] == nil {
			c.Leave()
		}
	}
}

func mayPass(err error) bool { return errors.Is(err, errs.ErrBusy) || errs.IsOutage(err) }

// tryOnce undoes an attempt that fails, and tells the room what it met.
func (w *waiter) tryOnce(ctx context.Context, a *attempt, grace time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w.tried = true
	err := w.run(ctx, a, grace)
	if err != nil {
		w.undone = a.undo()
	}
	if err != nil && !mayPass(err) {
		return err
	}
	if w.room.note(a, err); errors.Is(err, errs.ErrLate) {
		w.late.Add(err)
		w.lateOwner = a.owner
	} else if w.lateOwner == "" || !errors.Is(err, errs.Busy(w.lateOwner)) { // its release may be slow too
		w.late = retry.Outage{}
	}
	return err
}

// takeTurns waits until the lock is won, or untilDeadline ends, or there is no use in waiting.
func (w *waiter) takeTurns(ctx, untilDeadline context.Context) error {
	w.room.listen(w.quorum)
	p := &place{lateFrom: w.lateFrom(), called: make(chan struct{}, 1)}
	w.room.turns.join(p)
	defer w.room.turns.leave(p)
	for {
		select {
		case <-p.called:
		case <-untilDeadline.Done():
			return untilDeadline.Err()
		}
		if again, err := w.useTurn(ctx, untilDeadline, p); !again {
			return err
		}
	}
}

// lateFrom leaves time for an attempt's second round trip too. A slow minority holds up
// neither trip, so it has no say.
func (w *waiter) lateFrom() time.Time {
	due := cmp.Or(w.options.Due(), w.arrived.Add(lease.Forever))
	wait := due.Sub(w.arrived)
	notices := make([]time.Duration, len(w.clients))
	for i, c := range w.clients {
		notices[i] = c.Notice(wait)
	}
	slices.Sort(notices)
	return due.Add(-min(notices[w.majority()-1]+w.room.roundTrip(w.majority()), wait/2))
}

// useTurn makes attempts on behalf of the whole room, until it has passed the turn on and
// waits for it again, or its wait is over.
func (w *waiter) useTurn(ctx, untilDeadline context.Context, p *place) (again bool, _ error) {
	for r := w.room; ; {
		news := r.latest()
		for _, outage := range []*retry.Outage{&w.late, &news.outage} {
			if outage.Err != nil && w.retry.GivesUp(outage, w.arrived) {
				return false, outage.Err
			}
		}
		if holder, busy := errors.AsType[errs.Busy](news.obstacle); busy {
			r.selfWait.Note(w.clients[0], w.Name, string(holder))
		}
		if err := w.pause(untilDeadline); err != nil {
			return false, err
		}
		if r.turns.yield(p) {
			return true, nil
		}
		r.nextAt = time.Time{}
		select {
		case <-r.Due: // this attempt covers it
		default:
		}
		_ = w.enterClients() // a majority has admitted it already
		attemptCtx, try := untilDeadline, w.tryOnce
		if w.unanswered() {
			attemptCtx, try = ctx, w.tryOwed
		}
		switch err := try(attemptCtx, w.newAttempt().sparing(len(w.nodes)-w.majority()), w.grace()); {
		case err == nil:
			return false, nil
		case !mayPass(err):
			r.Wake() // the attempt has told the others nothing
			return false, err
		case w.late.Err != nil:
			r.Wake()
			r.turns.join(p) // a longer lease may do better
			return true, nil
		}
	}
}

// grace waits for a slow server only if a vote stays split without it, and never for one that
// is silent. Most splits are between rivals, and it is quicker for those to try again.
func (w *waiter) grace() time.Duration {
	servers := w.majority()
	if w.room.latest().splits >= lastingSplits {
		servers = len(w.nodes)
	}
	return min(shortGrace+2*w.room.roundTrip(servers), longGrace)
}

// pause waits for a release or the next poll, and then a random while, so that
// processes do not split the servers among them. On average that is longer than
// the last attempt stood in the others' way, or two could block each other for ever.
// A pause that a waiter does not see out is left to the next.
func (w *waiter) pause(ctx context.Context) error {
	r := w.room
	if r.nextAt.IsZero() {
		r.Within(r.latest().attempt.retryIn())
		select {
		case <-r.Due:
		case <-ctx.Done():
			return ctx.Err()
		}
		news := r.latest()
		r.nextAt = time.Now().Add(w.retry.Jitter(min(250*time.Microsecond<<min(max(news.failures, 1), 10), poll.Deaf) + 2*news.obstructed))
	}
	return retry.Sleep(ctx, time.Until(r.nextAt))
}
