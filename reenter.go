package keyhold

import (
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keyhold-go/keyhold/internal/engine"
)

// A nest is what a hold needs once it re-enters or is re-entered.
type nest struct {
	// seats lets one exclusive hold in at a time, or any number of shared ones,
	// so that goroutines which share a hold's context still exclude each other.
	seats *semaphore.Weighted
	inner map[*Hold]struct{}
	timer *time.Timer // of its own limit
}

const allSeats = math.MaxInt32

func (h *Hold) seatsNeeded() int64 {
	if h.lock.Access == engine.Shared {
		return 1
	}
	return allSeats
}

// nested needs the mutex.
func (h *Hold) nested() *nest {
	if h.nest == nil {
		h.nest = &nest{seats: semaphore.NewWeighted(allSeats), inner: map[*Hold]struct{}{}}
	}
	return h.nest
}

// reentry returns the hold that a call re-enters, or nil if it must contend.
func (l *locker) reentry(innermost *Hold) (*Hold, error) {
	if innermost == nil || l.Access == engine.Permit {
		return nil, nil
	}
	for h := range l.holdsIn(innermost) {
		switch err := h.Err(); {
		case errors.Is(err, ErrReleased):
		case err != nil:
			return nil, err
		case h.lock.Access == engine.Shared && l.Access == engine.Exclusive:
			return nil, engine.ErrUpgrade
		default:
			return h, nil
		}
	}
	return nil, nil
}

func (h *Hold) reenter(ctx context.Context, r request) error {
	t, outer := h.tenure, h.outer
	t.mu.Lock()
	room := outer.nested()
	t.mu.Unlock()
	if err := h.takeSeat(ctx, room.seats, r); err != nil {
		return err
	}

	t.mu.Lock()
	if outer.cause.Load() != nil {
		t.mu.Unlock()
		room.seats.Release(h.seatsNeeded())
		return errAgain
	}
	h.fence, h.seated = outer.fence, true
	room.inner[h] = struct{}{}
	if limit := outer.limit.Load(); limit != nil {
		h.bound(*limit)
	}
	h.count()
	receipt := t.grant.Recount(t.count)
	t.mu.Unlock()

	err := h.awaitCount(ctx, receipt, r)
	if err != nil {
		h.depart()
	}
	if errors.Is(err, ErrLost) {
		t.Ended(h.tenure.why(err))
		return errAgain // which reports how the outer hold ended
	}
	return err
}

// why prefers the grant's own account of its end.
func (t *tenure) why(err error) error {
	if ended := t.check(); ended != nil && !errors.Is(ended, ErrReleased) {
		return ended
	}
	return err
}

func (h *Hold) takeSeat(ctx context.Context, seats *semaphore.Weighted, r request) error {
	if seats.TryAcquire(h.seatsNeeded()) {
		return nil
	}
	if !r.try {
		waiting := ctx
		if !r.deadline.IsZero() {
			var cancel context.CancelFunc
			waiting, cancel = context.WithDeadline(ctx, r.deadline)
			defer cancel()
		}
		if seats.Acquire(waiting, h.seatsNeeded()) == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return engine.Busy(h.outer.Owner())
}

// awaitCount rides out an outage as a first Lock would. It cannot outlast the
// hold that it re-enters, since the count fails when the grant ends.
func (h *Hold) awaitCount(ctx context.Context, receipt engine.Receipt, r request) error {
	now := time.Now()
	deadline := now.Add(max(h.lock.TTL, engine.Patience))
	if r.try || !r.deadline.IsZero() && r.deadline.Before(deadline) {
		deadline = now.Add(max(r.deadline.Sub(now), engine.Patience))
	}
	return receipt.Wait(ctx, deadline)
}

// bound ends a nested hold at limit, unless it ends sooner. It needs the mutex.
func (h *Hold) bound(limit time.Time) {
	if earlier := h.limit.Load(); earlier != nil && earlier.Before(limit) || h.cause.Load() != nil {
		return
	}
	h.limit.Store(&limit)
	n := h.nested()
	if n.timer != nil {
		n.timer.Stop()
	}
	n.timer = time.AfterFunc(time.Until(limit), func() { h.lapse(engine.ErrExpired) })
}

// unseat makes room in the outer hold once h and all inside it have ended. It
// needs the mutex.
func (h *Hold) unseat() {
	for ; h.seated && h.cause.Load() != nil && (h.nest == nil || len(h.nest.inner) == 0); h = h.outer {
		h.seated = false
		delete(h.outer.nest.inner, h)
		h.outer.nest.seats.Release(h.seatsNeeded())
	}
}

// Downgrade turns w into a hold of l, the shared side of the same lock.
func (l *locker) Downgrade(w *Hold) (*Hold, error) {
	h, receipt, err := l.downgrade(w)
	if err != nil {
		return nil, failure("downgrade", l.Name, err)
	}
	began := l.reportWaiting(h.parent)
	w.reportUnlocked(nil)
	// While Redis has not heard, it still has the write hold, which covers a read.
	if err := receipt.Wait(context.Background(), time.Now().Add(engine.Patience)); errors.Is(err, ErrLost) {
		h.tenure.Ended(h.tenure.why(err))
	}
	if err := h.Err(); err != nil {
		discard(h)
		l.reportRefused(h.parent, began, err)
		return nil, err
	}
	h.reportAcquired(began)
	return h, nil
}

func (l *locker) downgrade(w *Hold) (*Hold, engine.Receipt, error) {
	if l.Err != nil {
		return nil, nil, l.Err
	}
	if err := w.Err(); err != nil {
		return nil, nil, err
	}
	t := w.tenure
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case w.lock.ID != l.ID || w.lock.Access != engine.Exclusive:
		return nil, nil, engine.Invalid("the hold is not a write hold of this lock")
	case w.outer != nil || w.whole != nil || t.count.Exclusive > 1:
		return nil, nil, engine.Invalid("the hold is nested, has a nested write hold open, or is part of a multi-lock")
	case !w.end(&ErrReleased):
		return nil, nil, *w.cause.Load()
	}
	w.unlocked = true
	t.downgraded = &Hold{lock: l, parent: w.parent, enclosing: w.enclosing, tenure: t, depth: 1, fence: w.fence}
	t.downgraded.count()
	return t.downgraded, w.uncount(), nil
}
