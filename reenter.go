package keyhold

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
)

// nesting is what a hold needs once it re-enters or is re-entered.
type nesting struct {
	// room lets one exclusive hold in at a time, or any number of shared ones, so
	// that goroutines which share a hold's context still exclude each other.
	room  *semaphore.Weighted
	holds map[*Hold]struct{} // that are in the room
	timer *time.Timer        // of its own limit
}

const wholeRoom = math.MaxInt32

func (h *Hold) roomNeeded() int64 {
	if h.lock.Access == engine.Shared {
		return 1
	}
	return wholeRoom
}

// needNesting needs the mutex.
func (h *Hold) needNesting() *nesting {
	if h.nesting == nil {
		h.nesting = &nesting{room: semaphore.NewWeighted(wholeRoom), holds: map[*Hold]struct{}{}}
	}
	return h.nesting
}

// toReenter returns the hold that a call re-enters, or nil if it must contend.
func (l *locker) toReenter(innermost *Hold) (*Hold, error) {
	if innermost == nil || l.Access == engine.Separate {
		return nil, nil
	}
	for h := range l.holdsIn(innermost) {
		switch err := h.Err(); {
		case errors.Is(err, ErrReleased):
		case err != nil:
			return nil, err
		case h.lock.Access == engine.Shared && l.Access == engine.Exclusive:
			return nil, errs.ErrUpgrade
		default:
			return h, nil
		}
	}
	return nil, nil
}

// A sentCount is a re-entry's count on its way to Redis. The zero value is none.
type sentCount struct {
	outcome engine.Outcome
	at      time.Time
}

// reenter completes an attempt inside h.outer. It sends the count unless that has been done.
func (h *Hold) reenter(ctx context.Context, o engine.Options, count sentCount) (err error) {
	if count.outcome == nil {
		if count, err = h.enterOuter(ctx, o); err != nil {
			return err
		}
	}
	return h.awaitCount(ctx, o, count)
}

// enterOuter waits for room in the outer hold, but not for Redis.
func (h *Hold) enterOuter(ctx context.Context, o engine.Options) (sentCount, error) {
	s, outer := h.shared, h.outer
	s.mu.Lock()
	inside := outer.needNesting()
	s.mu.Unlock()
	if err := h.awaitRoom(ctx, inside.room, o); err != nil {
		return sentCount{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if outer.cause.Load() != nil {
		inside.room.Release(h.roomNeeded())
		return sentCount{}, errOuterEnded
	}
	h.fence, inside.holds[h] = outer.fence, struct{}{}
	if limit := outer.limit.Load(); limit != nil {
		h.limitTo(*limit)
	}
	h.count()
	return sentCount{s.recount(), time.Now()}, nil
}

// awaitCount rides out an outage as a first Lock would, and never cuts the first attempt
// short. Its time runs from the sending, so counts that left together give up together.
func (h *Hold) awaitCount(ctx context.Context, o engine.Options, count sentCount) error {
	patience := h.lock.TTL
	if o.Try || !o.Deadline.IsZero() {
		patience = min(patience, o.Deadline.Sub(count.at))
	}
	err := engine.ErrUnconfirmed
	select {
	case err = <-count.outcome:
	case <-ctx.Done():
		err = ctx.Err()
	case <-h.Done():
	case <-time.After(max(patience, engine.Patience) - time.Since(count.at)):
		if len(count.outcome) > 0 { // it came while an earlier count was awaited
			err = <-count.outcome
		}
	}
	if err != nil && h.Err() == nil {
		h.release()
		return err
	}
	h.startLimit(o)
	return nil // if it has ended, the caller reports how
}

func (h *Hold) awaitRoom(ctx context.Context, room *semaphore.Weighted, o engine.Options) error {
	if room.TryAcquire(h.roomNeeded()) {
		return nil
	}
	waiting, cancel := o.UntilDeadline(ctx)
	defer cancel()
	if !o.Try && room.Acquire(waiting, h.roomNeeded()) == nil {
		return nil
	}
	return cmp.Or[error](ctx.Err(), errs.Busy(h.outer.Owner()))
}

// startLimit starts the Lease or MaxHold of a nested hold. That of an outermost one
// is part of its lease.
func (h *Hold) startLimit(o engine.Options) {
	if o.Limit() > 0 {
		h.shared.mu.Lock()
		defer h.shared.mu.Unlock()
		h.limitTo(time.Now().Add(o.Limit()))
	}
}

// limitTo ends a nested hold at limit, unless it ends sooner. It needs the mutex.
func (h *Hold) limitTo(limit time.Time) {
	if earlier := h.limit.Load(); earlier != nil && earlier.Before(limit) || h.cause.Load() != nil {
		return
	}
	h.limit.Store(&limit)
	n := h.needNesting()
	if n.timer != nil {
		n.timer.Stop()
	}
	n.timer = time.AfterFunc(time.Until(limit), func() { h.lose(errs.ErrExpired) })
}

// leaveOuter makes room in the outer hold once h and all inside it have ended. It
// needs the mutex.
func (h *Hold) leaveOuter() {
	for ; h.outer != nil && h.cause.Load() != nil && (h.nesting == nil || len(h.nesting.holds) == 0); h = h.outer {
		inside := h.outer.nesting
		if _, in := inside.holds[h]; !in {
			return // the holds further out were seen to when it left
		}
		delete(inside.holds, h)
		inside.room.Release(h.roomNeeded())
	}
}
