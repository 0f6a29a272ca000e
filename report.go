package keyhold

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"
)

func (c *Client) logger() *zap.Logger {
	if c.engine == nil {
		return zap.L() // a multi-lock of nothing but users' own Lockers has no client
	}
	return c.engine.Logger
}

func (l *locker) observed() bool { return len(l.client.observers) > 0 }

func (l *locker) observe(ctx context.Context, what EventType, h *Hold, since *time.Time, err error) {
	for _, observer := range l.client.observers {
		e := Event{Type: what, Context: ctx, Kind: l.Kind, Name: l.Name, Hold: h, Err: err}
		if since != nil {
			e.Duration = time.Since(*since)
		}
		l.client.notify(observer, e)
	}
}

// notify logs an observer's panic and goes on. Telemetry must not fail a lock, and
// some events come on goroutines where no user could recover.
func (c *Client) notify(observer func(Event), e Event) {
	defer func() {
		if p := recover(); p != nil {
			c.logger().Error("keyhold: an observer panicked", zap.String("name", e.Name), zap.Any("panic", p), zap.Stack("stack"))
		}
	}()
	observer(e)
}

// reportWaiting returns the time, if anyone observes.
func (l *locker) reportWaiting(ctx context.Context) *time.Time {
	if !l.observed() {
		return nil
	}
	l.observe(ctx, EventWaiting, nil, nil, nil)
	return new(time.Now())
}

// reportAcquired keeps the events of a hold in order: one that ends before this
// returns has its end reported here.
func (h *Hold) reportAcquired(began *time.Time) {
	if h.lock.observed() {
		h.since = new(time.Now())
		h.lock.observe(h.parent, EventAcquired, h, began, nil)
	}
	h.shared.mu.Lock()
	opened := holdTransitions.Move(&h.state, open)
	h.shared.mu.Unlock()
	if !opened {
		h.reportEnd(*h.cause.Load())
	}
}

// reportEnd takes the cause of a loss, or the outcome of a release.
func (h *Hold) reportEnd(err error) {
	what := EventReleased
	switch {
	case errors.Is(err, ErrClosed):
		what = EventLost
	case errors.Is(err, ErrLost):
		what = EventLost
		h.warn("keyhold: lock lost", err)
	case errors.Is(err, ErrReleased):
		err = nil
	case err != nil:
		h.warn("keyhold: release not confirmed; the lock stays taken until it is, or until its lease ends", err)
	}
	h.lock.observe(h.parent, what, h, h.since, err)
}

func (h *Hold) warn(message string, err error) {
	h.lock.client.logger().Warn(message, zap.String("name", h.Name()), zap.String("owner", h.Owner()), zap.Error(err))
}

// warnings is what a grant remembers so as to log each trouble once.
type warnings struct {
	failing     bool
	contextOver time.Time // when its context was first seen to have ended
	hinted      bool
}

// Renewed implements [lease.Holder].
func (s *sharedGrant) Renewed(err error) {
	s.mu.Lock()
	h := &s.outermost
	if s.downgraded != nil {
		h = s.downgraded
	}
	held := s.count.Exclusive+s.count.Shared > 0
	s.mu.Unlock()
	if !held {
		return
	}
	done := h.parent.Err()
	failing, hint := s.noteRenewal(err, done != nil, h.lock.TTL)
	if !failing && !hint && !h.lock.observed() {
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
			h.lock.observe(h.parent, EventRenewalFailed, h, nil, err)
		} else {
			h.lock.observe(h.parent, EventRenewed, h, nil, nil)
		}
	}()
}

// noteRenewal reports whether a run of failures begins, and whether to hint at a missing Unlock.
func (s *sharedGrant) noteRenewal(err error, contextOver bool, ttl time.Duration) (failing, hint bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.warned == nil {
		if err == nil && !contextOver {
			return false, false
		}
		s.warned = new(warnings)
	}
	w := s.warned
	failing, w.failing = err != nil && !w.failing, err != nil
	if contextOver && w.contextOver.IsZero() {
		w.contextOver = time.Now()
	}
	hint = contextOver && !w.hinted && time.Since(w.contextOver) >= ttl
	w.hinted = w.hinted || hint
	return failing, hint
}
