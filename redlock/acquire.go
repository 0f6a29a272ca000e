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
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// How long a ballot waits for the rest once a majority has answered. The short
// grace is for a question that will be asked again.
const (
	shortGrace = 4 * time.Millisecond
	longGrace  = 250 * time.Millisecond
)

// A waiter is what one call to Lock remembers between its attempts.
type waiter struct {
	*grant
	retry   retry.Policy
	arrived time.Time
	latest  *attempt
	undone  engine.Receipts // of the latest attempt that failed
	pauses  int
	// obstructed is how long the last attempt kept a minority from the others.
	obstructed time.Duration
	// late is the attempts in a row that took longer than the lease. They are the fault
	// of this caller's options, so no other waiter hears of them.
	late retry.Outage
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
	grace := shortGrace
	if deadline := w.options.Deadline; w.options.Try || !deadline.IsZero() && deadline.Sub(w.arrived) < poll.Every {
		grace = longGrace
	}
	err := w.tryOnce(ctx, grace) // the deadline never cuts the first attempt short
	if w.options.Try || !mayPass(err) {
		return err
	}
	untilDeadline, stop := w.options.UntilDeadline(ctx)
	defer stop()
	room, leave := poll.Enter(w.clients[0].Rooms, "redlock:"+w.Scope+":"+w.Name, w.newRoom)
	defer leave()
	w.note(room, err)
	for again := true; again; {
		again, err = w.takeTurn(untilDeadline, room)
	}
	if ended := untilDeadline.Err(); ended == nil || !errors.Is(err, ended) {
		return err
	}
	_, obstacle := room.latest()
	switch obstacle = cmp.Or(w.late.Err, obstacle); {
	case ctx.Err() == nil:
		return obstacle
	case errors.Is(obstacle, errs.ErrUnavailable):
		return fmt.Errorf("%w, while %w", ctx.Err(), obstacle)
	}
	return ctx.Err()
}

func mayPass(err error) bool { return errors.Is(err, errs.ErrBusy) || errs.IsOutage(err) }

// tryOnce undoes an attempt that fails.
func (w *waiter) tryOnce(ctx context.Context, grace time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	a := w.newAttempt()
	w.latest, w.obstructed = a, 0
	err := w.run(ctx, a, grace)
	if err != nil {
		if w.undone = a.undo(); slices.ContainsFunc(a.answers(), func(answer *engine.Taken) bool { return answer.Err == nil }) {
			w.obstructed = min(time.Since(a.start), longGrace)
		}
	}
	return err
}

// takeTurn makes attempts on behalf of the whole room. After one that was too late for
// its lease it goes to the back, since a longer lease may do better.
func (w *waiter) takeTurn(ctx context.Context, room *room) (again bool, _ error) {
	select {
	case room.turn <- struct{}{}:
		defer func() { <-room.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	room.Wake() // a release may have come while nobody had the turn
	for {
		shared, obstacle := room.latest()
		for _, outage := range []*retry.Outage{&w.late, &shared} {
			if outage.Err != nil && w.retry.GivesUp(outage, w.arrived) {
				return false, outage.Err
			}
		}
		if holder, busy := errors.AsType[errs.Busy](obstacle); busy {
			room.selfWait.Note(w.clients[0], w.Name, string(holder))
		}
		if err := w.pause(ctx, room); err != nil {
			return false, err
		}
		err := w.tryOnce(ctx, w.grace())
		if err == nil || mayPass(err) {
			w.note(room, err)
		}
		if !mayPass(err) || w.late.Err != nil {
			return mayPass(err), err
		}
	}
}

// grace waits for a server that has proved slow, and not for one that is silent.
func (w *waiter) grace() time.Duration {
	var slowest int64
	for i := range w.took {
		slowest = max(slowest, w.took[i].Load())
	}
	return min(shortGrace+2*time.Duration(slowest), longGrace)
}

// pause waits for a release or the next poll, and then a random while, so that
// processes do not split the servers among them. On average that is longer than
// the last attempt stood in the others' way, or two could block each other for ever.
func (w *waiter) pause(ctx context.Context, room *room) error {
	room.Within(w.latest.retryIn())
	select {
	case <-room.Due:
	case <-ctx.Done():
		return ctx.Err()
	}
	w.pauses++
	err := retry.Sleep(ctx, w.retry.Jitter(min(250*time.Microsecond<<min(w.pauses, 10), poll.Deaf)+2*w.obstructed))
	select {
	case <-room.Due: // the attempt to come covers it
	default:
	}
	return err
}
