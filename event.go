package keyhold

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
)

// EventType is what an [Event] reports.
type EventType string

// Every Waiting is followed by one Acquired or Refused, and every Acquired by
// one Released or Lost.
const (
	// EventWaiting starts a call to Lock, TryLock or Do.
	EventWaiting EventType = "waiting"
	// EventAcquired ends a call that got the lock.
	EventAcquired EventType = "acquired"
	// EventRefused ends a call that did not, for the reason in Err.
	EventRefused EventType = "refused"
	// EventRenewed reports a confirmed renewal.
	EventRenewed EventType = "renewed"
	// EventRenewalFailed reports a failed renewal, which will be tried again.
	EventRenewalFailed EventType = "renewal failed"
	// EventReleased reports an Unlock. Err is set if Redis has yet to confirm it.
	EventReleased EventType = "released"
	// EventLost ends a hold with [ErrLost] or [ErrClosed] in Err.
	EventLost EventType = "lost"
)

// An Event is something that happened to a lock, for [WithObserver]. A
// multi-lock is reported as one lock, except that renewals are its members'.
type Event struct {
	Type EventType
	// Context is the one that Lock was given, for its values.
	Context context.Context
	// Kind is the lock's package, such as "rlock".
	Kind string
	Name string
	// Hold is nil for EventWaiting and EventRefused.
	Hold *Hold
	// Duration is the time waited, for EventAcquired and EventRefused, and the
	// time held, for EventReleased and EventLost.
	Duration time.Duration
	Err      error
}

func (l *locker) observe(ctx context.Context, what EventType, h *Hold, since *time.Time, err error) {
	if l.core.observer == nil {
		return
	}
	e := Event{Type: what, Context: ctx, Kind: l.Kind, Name: l.Name, Hold: h, Err: err}
	if since != nil {
		e.Duration = time.Since(*since)
	}
	l.core.observer(e)
}

// reportWaiting returns the time, if anyone observes.
func (l *locker) reportWaiting(ctx context.Context) *time.Time {
	if l.core.observer == nil {
		return nil
	}
	l.observe(ctx, EventWaiting, nil, nil, nil)
	return new(time.Now())
}

func (l *locker) reportRefused(ctx context.Context, began *time.Time, err error) {
	l.observe(ctx, EventRefused, nil, began, err)
}

// reportAcquired keeps the events of a hold in order: one that is lost before
// this returns is reported here.
func (h *Hold) reportAcquired(began *time.Time) {
	if h.lock.core.observer != nil {
		h.since = new(time.Now())
		h.lock.observe(h.parent, EventAcquired, h, began, nil)
	}
	h.tenure.mu.Lock()
	h.reported = true
	cause := h.cause.Load()
	h.tenure.mu.Unlock()
	if cause != nil && !errors.Is(*cause, ErrReleased) {
		h.reportLost(*cause)
	}
}

func (h *Hold) reportUnlocked(err error) {
	h.tenure.mu.Lock()
	part := h.whole != nil
	h.tenure.mu.Unlock()
	switch {
	case part:
	case errors.Is(err, ErrLost):
		h.reportLost(err)
	default:
		if err != nil {
			h.warn("keyhold: release not confirmed; the lock stays taken until it is, or until its lease ends", err)
		}
		h.lock.observe(h.parent, EventReleased, h, h.since, err)
	}
}

func (h *Hold) reportLost(err error) {
	if !errors.Is(err, ErrClosed) {
		h.warn("keyhold: lock lost", err)
	}
	h.lock.observe(h.parent, EventLost, h, h.since, err)
}

func (h *Hold) warn(message string, err error) {
	h.lock.core.engine.Logger.Warn(message, zap.String("name", h.Name()), zap.String("owner", h.Owner()), zap.Error(err))
}

// renewals is what a tenure remembers so as to log each trouble once.
type renewals struct {
	failing   bool
	abandoned time.Time // when its context was first seen to have ended
	hinted    bool
}

// Renewed implements [engine.Listener].
func (t *tenure) Renewed(err error) {
	t.mu.Lock()
	h := &t.outermost
	if t.downgraded != nil {
		h = t.downgraded
	}
	granted, parent := t.count.Exclusive+t.count.Shared > 0, h.parent
	t.mu.Unlock()
	if !granted {
		return
	}
	done := parent.Err()
	failing, hint := t.noteRenewal(err, done != nil, h.lock.TTL)
	if !failing && !hint && h.lock.core.observer == nil {
		return
	}
	go func() { // the caller carries other locks' replies, and must not wait
		if failing {
			h.warn("keyhold: renewal failed, and is being retried", err)
		}
		if hint {
			h.warn("keyhold: a hold has outlived its context by a TTL and is still renewed; is an Unlock missing?", done)
		}
		if err != nil {
			h.lock.observe(parent, EventRenewalFailed, h, nil, err)
		} else {
			h.lock.observe(parent, EventRenewed, h, nil, nil)
		}
	}()
}

// noteRenewal reports whether a run of failures begins, and whether to hint at a missing Unlock.
func (t *tenure) noteRenewal(err error, abandoned bool, ttl time.Duration) (failing, hint bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.renewals == nil {
		if err == nil && !abandoned {
			return false, false
		}
		t.renewals = new(renewals)
	}
	r := t.renewals
	failing, r.failing = err != nil && !r.failing, err != nil
	if abandoned && r.abandoned.IsZero() {
		r.abandoned = time.Now()
	}
	hint = abandoned && !r.hinted && time.Since(r.abandoned) >= ttl
	r.hinted = r.hinted || hint
	return failing, hint
}
