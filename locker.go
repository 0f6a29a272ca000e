package keyhold

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
)

// A Locker is a lock. It holds no state, so it is safe to share, and cheap to
// make anew for each request. Every error that it returns of its own is an [*Error].
type Locker interface {
	// Lock waits for the lock until ctx or [Wait] ends, and rides out an outage
	// for up to one TTL. If ctx comes from an open hold of this lock, it
	// re-enters. After an error nothing is held and nothing needs undoing.
	Lock(ctx context.Context, opts ...Option) (*Hold, error)
	// TryLock makes one attempt, and fails with [ErrBusy] if the lock is taken.
	// With [Wait] it is Lock.
	TryLock(ctx context.Context, opts ...Option) (*Hold, error)
	// Do calls fn under the lock, with the hold's context, and unlocks even if fn
	// panics. It returns fn's error unchanged, joined with [ErrLost] or
	// [ErrClosed] if the hold ended first. A release that is only delayed is
	// logged and not returned, since the work was done.
	Do(ctx context.Context, fn func(ctx context.Context) error, opts ...Option) error
	// Held returns this lock's open hold in ctx, or nil. It does no I/O.
	Held(ctx context.Context) *Hold
}

// locker is the one implementation of Locker: for a target, or for a group of
// lockers. Its other exported methods are for package internal/lockers.
type locker struct {
	engine.Description
	core   *core
	target engine.Target
	group  *group
}

// Locker returns a Locker for target.
func (c *core) Locker(target engine.Target) Locker {
	return &locker{Description: target.Describe(), core: c, target: target}
}

func (l *locker) Target() engine.Target { return l.target }

func (l *locker) Retarget(target engine.Target) Locker { return l.core.Locker(target) }

func (l *locker) Lock(ctx context.Context, opts ...Option) (*Hold, error) {
	return l.lock(ctx, false, opts)
}

func (l *locker) TryLock(ctx context.Context, opts ...Option) (*Hold, error) {
	return l.lock(ctx, true, opts)
}

func (l *locker) Do(ctx context.Context, fn func(context.Context) error, opts ...Option) (err error) {
	if fn == nil {
		return failure("lock", l.Name, engine.Invalid("the function is nil"))
	}
	h, err := l.lock(ctx, false, opts)
	if err != nil {
		return err
	}
	defer func() {
		if ended := h.Unlock(); errors.Is(ended, ErrLost) || errors.Is(ended, ErrClosed) {
			err = errors.Join(err, ended)
		}
	}()
	return fn(h.Context())
}

func (l *locker) Held(ctx context.Context) *Hold {
	for h := range l.holdsIn(FromContext(ctx)) {
		if h.lock.Access == l.Access && h.Err() == nil {
			return h
		}
	}
	return nil
}

func (l *locker) lock(ctx context.Context, try bool, opts []Option) (*Hold, error) {
	r, err := newRequest(try, opts)
	switch {
	case l.Err != nil:
		err = l.Err
	case ctx == nil:
		err = engine.Invalid("the context is nil")
	}
	if err != nil {
		return nil, failure("lock", l.Name, err)
	}
	began := l.reportWaiting(ctx)
	h, err := l.acquire(ctx, r)
	if err != nil {
		l.reportRefused(ctx, began, err)
		return nil, err
	}
	if r.minHold > 0 {
		h.keep(time.Now().Add(r.minHold))
	}
	h.reportAcquired(began)
	return h, nil
}

// errAgain sends an attempt back to the start, since the hold that it meant to
// re-enter has ended.
var errAgain = errors.New("again")

// maxStillborn bounds the attempts whose grant is lost before Lock can return it.
const maxStillborn = 3

func (l *locker) acquire(ctx context.Context, r request) (*Hold, error) {
	for stillborn := 0; ; {
		h, err := l.attempt(ctx, r)
		if err == nil {
			// A process that was paused just now must not be handed a dead lease.
			if err = h.Err(); err == nil {
				return h, nil
			}
			discard(h)
			if stillborn++; errors.Is(err, ErrLost) && stillborn < maxStillborn && !r.overdue() {
				continue
			}
		}
		if !errors.Is(err, errAgain) {
			return nil, l.refusal(ctx, err)
		}
	}
}

func (l *locker) attempt(ctx context.Context, r request) (*Hold, error) {
	if l.group != nil {
		return l.gather(ctx, r)
	}
	h, err := l.begin(ctx, r)
	if err != nil {
		return nil, err
	}
	return h, h.await(ctx, r)
}

// begin starts an attempt without waiting for it. The caller must await it.
func (l *locker) begin(ctx context.Context, r request) (*Hold, error) {
	enclosing := FromContext(ctx)
	outer, err := l.reentry(enclosing)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if outer != nil {
		return &Hold{lock: l, parent: ctx, enclosing: enclosing, tenure: outer.tenure, outer: outer, depth: outer.depth + 1}, nil
	}
	h := l.newOutermost(ctx, enclosing)
	h.tenure.grant = l.target.Begin(r.terms(l.TTL), r.try, h.tenure)
	return h, nil
}

// refusal names the lock, and adds why ctx ended if that says more.
func (l *locker) refusal(ctx context.Context, err error) error {
	if done := ctx.Err(); done != nil && !errors.Is(err, ErrBusy) {
		if cause := context.Cause(ctx); errors.Is(err, done) && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", err, cause)
		} else if errors.Is(err, cause) && !errors.Is(err, done) {
			err = fmt.Errorf("%w: %w", done, err)
		}
	}
	return failure("lock", l.Name, err)
}
