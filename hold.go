package keyhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/watchdog"
)

// A Hold is one successful Lock. It is safe for concurrent use, and its methods
// treat nil as a hold that has been released.
type Hold struct {
	lock      *locker
	parent    context.Context // that Lock was given
	enclosing *Hold           // the innermost hold of any lock in parent
	shared    *sharedGrant
	outer     *Hold // that it re-entered
	fence     int64
	depth     int32
	state     holdState // guarded by the grant's mutex

	cause atomic.Pointer[error]       // why it ended; stored under the grant's mutex
	limit atomic.Pointer[time.Time]   // a nested hold's own Lease or MaxHold
	ctx   atomic.Pointer[holdContext] // made on first use
	whole atomic.Pointer[Hold]        // the multi-lock's hold, if it is a part

	// Guarded by the grant's mutex.
	done    chan struct{}
	nesting *nesting
	since   *time.Time // of the grant, if anyone observes
}

// released is the hold that nil stands for.
var released = func() *Hold {
	h := &Hold{lock: &locker{Description: new(engine.Description)}, parent: context.Background(), shared: new(sharedGrant), state: unlocked}
	h.cause.Store(&errs.ErrReleased)
	return h
}()

func (h *Hold) orReleased() *Hold { return cmp.Or(h, released) }

// Context returns a child of the context that Lock was given. It also ends with
// the hold, with [Hold.Err] as its cause, and a Lock call made with it re-enters.
// Cancelling the parent ends this context, but neither unlocks nor stops renewal.
func (h *Hold) Context() context.Context {
	h = h.orReleased()
	if made := h.ctx.Load(); made != nil {
		return made
	}
	// No mutex may be held here: this asks the parent, which may be a hold's too.
	ctx := newHoldContext(h)
	if !h.ctx.CompareAndSwap(nil, ctx) {
		ctx.cancel(nil)
	} else if cause := h.cause.Load(); cause != nil {
		ctx.cancel(*cause) // it ended before it could see ctx
	}
	return h.ctx.Load()
}

// Done returns a channel that is closed when the hold ends, and only then.
func (h *Hold) Done() <-chan struct{} {
	h = h.orReleased()
	_ = h.Err() // reads the clock
	h.shared.mu.Lock()
	defer h.shared.mu.Unlock()
	if h.done == nil {
		h.done = make(chan struct{})
		if h.cause.Load() != nil {
			close(h.done)
		}
	}
	return h.done
}

// Err returns nil while the lock is held, and from then on an error that matches
// [ErrReleased], [ErrLost] or [ErrClosed]. It does no I/O, but reads the clock, so
// it is right even straight after the process was paused.
func (h *Hold) Err() error {
	h = h.orReleased()
	if h.cause.Load() == nil {
		if err := h.shared.lease.Err(); err != nil {
			h.shared.Ended(err)
		} else if limit := h.limit.Load(); limit != nil && watchdog.Passed(*limit) {
			h.lose(errs.ErrExpired)
		}
	}
	if cause := h.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// ValidUntil returns when the hold will be lost unless it is renewed first, or
// the zero time if it has ended. Redis keeps the lock a little longer than that.
func (h *Hold) ValidUntil() time.Time {
	if h.Err() != nil {
		return time.Time{}
	}
	until := h.shared.lease.Until()
	if limit := h.limit.Load(); limit != nil && limit.Before(until) {
		return *limit
	}
	return until
}

// Name returns the lock's name, without the client's prefix.
func (h *Hold) Name() string { return h.orReleased().lock.Name }

// Fence returns a number below 2^53 that rises with every outermost grant of the
// name. A store that refuses a lower fence than it has seen is safe from a holder
// that stalled past its lease. It is 0 on nil and on a multi-lock.
func (h *Hold) Fence() int64 { return h.orReleased().fence }

// Owner returns the hold's field in the lock's hash, "<client ID>:<token>@<label>".
// It is empty on nil and on a multi-lock.
func (h *Hold) Owner() string {
	h = h.orReleased()
	switch {
	case h.shared.grant == nil:
		return ""
	case h.lock.Kind == rules.RWLock.Kind && h.lock.Access == engine.Exclusive:
		return h.shared.grant.Owner() + rules.WriterSuffix
	}
	return h.shared.grant.Owner()
}

// Depth returns 1 for an outermost hold, and one more for each re-entry.
func (h *Hold) Depth() int { return int(h.orReleased().depth) }

// Unlock ends the hold. It may be called from any goroutine, whatever has become
// of the context. Redis lets go with the last open hold of a re-entered lock.
//
// It returns [ErrLost] or [ErrClosed] if the hold had ended that way, and
// [ErrReleased] when called again. If Redis has not answered within 5 seconds it
// returns [ErrUnavailable], and goes on trying in the background.
func (h *Hold) Unlock() error {
	if h == nil {
		return failure("unlock", "", ErrReleased)
	}
	r := h.release()
	switch cause := *h.cause.Load(); {
	case r.was == granted || r.was == open:
		return r.Wait(context.Background(), time.Now().Add(engine.Patience))
	case errors.Is(cause, ErrReleased):
		return failure("unlock", h.lock.Name, ErrReleased)
	case r.was == unlocked:
		return failure("unlock", h.lock.Name, fmt.Errorf("%w, after %w", ErrReleased, errors.Unwrap(cause)))
	case errors.Is(cause, ErrLost):
		engine.WaitFor(r, engine.CleanUpWait)
	default:
		engine.WaitFor(r, engine.Patience) // after Close, nothing would try again
	}
	return *h.cause.Load()
}
