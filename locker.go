package keyhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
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

// locker is the one implementation of Locker. Its target gets the lock from Redis,
// and it adds the options, re-entry and the events.
type locker struct {
	*engine.Description
	client *Client
	target engine.Target
	face   Locker // the value that users have
}

func (l *locker) Lock(ctx context.Context, opts ...Option) (*Hold, error) {
	return l.lock(ctx, false, opts)
}

func (l *locker) TryLock(ctx context.Context, opts ...Option) (*Hold, error) {
	return l.lock(ctx, true, opts)
}

func (l *locker) Do(ctx context.Context, fn func(context.Context) error, opts ...Option) (err error) {
	if fn == nil {
		return failure("lock", l.Name, errs.Invalid("the function is nil"))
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
	if ctx == nil {
		return nil
	}
	if p, ok := ctx.Value(probeKey{}).(*probe); ok {
		p.reached, p.calls = l, p.calls+1
	}
	for h := range l.holdsIn(FromContext(ctx)) {
		if h.lock.Access == l.Access && h.Err() == nil {
			return h
		}
	}
	return nil
}

func (l *locker) lock(ctx context.Context, try bool, opts []Option) (returned *Hold, _ error) {
	o, err := parseOptions(try, opts)
	if ctx == nil {
		err = errs.Invalid("the context is nil")
	}
	if err = cmp.Or(l.Err, err); err != nil {
		return nil, failure("lock", l.Name, err)
	}
	if o.Member {
		return l.acquire(ctx, o, attempt{})
	}
	began := l.reportWaiting(ctx)
	h, err := l.acquire(ctx, o, attempt{})
	if err != nil {
		l.observe(ctx, EventRefused, nil, began, err)
		return nil, err
	}
	defer h.discardUnless(&returned)
	h.reportAcquired(began)
	return h, nil
}

// begin re-enters a hold in ctx, or else asks the target for a grant. It does not wait.
func (l *locker) begin(ctx context.Context, o engine.Options) (*Hold, error) {
	enclosing := FromContext(ctx)
	outer, err := l.toReenter(enclosing)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if outer != nil {
		return &Hold{lock: l, parent: ctx, enclosing: enclosing, shared: outer.shared, outer: outer, depth: outer.depth + 1}, nil
	}
	o.ContextDeadline, _ = ctx.Deadline()
	s := new(sharedGrant)
	s.outermost = Hold{lock: l, parent: ctx, enclosing: enclosing, shared: s, depth: 1}
	s.grant = l.target.Begin(o, s)
	return &s.outermost, nil
}

// errOuterEnded starts a call over, since the hold that it meant to re-enter has ended.
var errOuterEnded = errors.New("the outer hold has ended")

// maxLostGrants bounds the attempts whose grant is lost before Lock can return it.
const maxLostGrants = 3

// An attempt is a hold that has begun. The zero value is one that has not.
type attempt struct {
	hold  *Hold
	count sentCount // of a re-entry that has got that far
}

// acquire completes an attempt. It begins another if the grant turns out to be no use.
func (l *locker) acquire(ctx context.Context, o engine.Options, a attempt) (_ *Hold, err error) {
	var discarded []*Hold
	for ; ; a = (attempt{}) {
		h := a.hold
		if h == nil {
			if h, err = l.begin(ctx, o); err != nil {
				return nil, l.refusal(ctx, err)
			}
		}
		if h.outer != nil {
			err = h.reenter(ctx, o, a.count)
		} else {
			err = h.awaitGrant(ctx, o)
		}
		if err == nil {
			// A process that was paused just now must not be handed a dead lease. A
			// multi-lock checks its members itself, and discards them all at once.
			if err = h.Err(); err == nil || o.Member {
				h.keep(o.MinHold)
				return h, nil
			}
			h.discard()
			if discarded = append(discarded, h); errors.Is(err, ErrLost) && len(discarded) < maxLostGrants && !o.Overdue() {
				continue
			}
		}
		if heldByOneOf(err, discarded) {
			err = engine.ErrUnconfirmed // all that is in the way is this call's own release
		}
		if !errors.Is(err, errOuterEnded) {
			return nil, l.refusal(ctx, err)
		}
	}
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
