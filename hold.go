package keyhold

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/watchdog"
)

// A Hold is one successful Lock. It is safe for concurrent use, and its methods
// treat nil as a hold that has been released.
type Hold struct {
	lock      *locker
	parent    context.Context // that Lock was given
	enclosing *Hold           // the innermost hold in parent
	tenure    *tenure
	outer     *Hold // that it re-entered
	depth     int
	fence     int64

	cause atomic.Pointer[error]       // why it ended; stored under the tenure's mutex
	limit atomic.Pointer[time.Time]   // a nested hold's own Lease or MaxHold
	ctx   atomic.Pointer[holdContext] // made on first use

	// Guarded by the tenure's mutex.
	done      chan struct{}
	nest      *nest
	whole     *Hold      // the group's hold, if it is a part
	since     *time.Time // of the grant, if anyone observes
	keepUntil *time.Time // under MinHold
	counted   bool       // in the tenure's count
	seated    bool       // in the nest of outer
	reported  bool       // Lock has returned it
	unlocked  bool
}

// released is the hold that nil stands for.
var released = func() *Hold {
	h := new(locker).newOutermost(context.Background(), nil)
	h.depth = 0
	h.end(&ErrReleased)
	return h
}()

func (h *Hold) orReleased() *Hold {
	if h == nil {
		return released
	}
	return h
}

// Context returns a child of the context that Lock was given. It also ends with
// the hold, with [Hold.Err] as its cause, and a Lock call made with it re-enters.
// Cancelling the parent ends this context, but neither unlocks nor stops renewal.
func (h *Hold) Context() context.Context {
	h = h.orReleased()
	if made := h.ctx.Load(); made != nil {
		return made
	}
	// No mutex may be held here: this asks the parent, which may be a hold's too.
	ctx := &holdContext{hold: h}
	ctx.Context, ctx.cancel = context.WithCancelCause(h.parent)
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
	h.tenure.mu.Lock()
	defer h.tenure.mu.Unlock()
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
		if err := h.tenure.check(); err != nil {
			h.tenure.Ended(err)
		} else if limit := h.limit.Load(); limit != nil && watchdog.Passed(*limit) {
			h.lapse(engine.ErrExpired)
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
	until := h.tenure.until()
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
	case h.tenure.grant == nil:
		return ""
	case h.lock.Marked:
		return h.tenure.grant.Owner() + engine.WriterMark
	}
	return h.tenure.grant.Owner()
}

// Depth returns 1 for an outermost hold, and one more for each re-entry.
func (h *Hold) Depth() int { return h.orReleased().depth }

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
	d := h.depart()
	if d.repeated {
		if errors.Is(d.ended, ErrReleased) {
			return failure("unlock", h.lock.Name, ErrReleased)
		}
		return failure("unlock", h.lock.Name, fmt.Errorf("%w, after %w", ErrReleased, errors.Unwrap(d.ended)))
	}
	patience := engine.Patience
	if errors.Is(d.ended, ErrLost) {
		patience = tidyWait
	}
	err := d.wait(time.Now().Add(patience))
	if d.ended != nil {
		return d.ended
	}
	if err != nil {
		err = failure("unlock", h.lock.Name, err)
	}
	h.reportUnlocked(err)
	return err
}

// tidyWait is how long a call that has already failed waits for its clean-up.
const tidyWait = 250 * time.Millisecond

// A departure is an Unlock that Redis has yet to confirm.
type departure struct {
	hold     *Hold
	repeated bool
	ended    error // how the hold had ended before
	receipt  engine.Receipt
	parts    []departure
}

// depart ends the hold before anything is sent, since from then on someone else
// may have the lock.
func (h *Hold) depart() departure {
	_ = h.Err() // reads the clock
	t := h.tenure
	t.mu.Lock()
	d := departure{hold: h, repeated: h.unlocked}
	if !h.end(&ErrReleased) {
		d.ended = *h.cause.Load()
	}
	h.unlocked = true
	whole := h.whole
	if whole != nil && whole.cause.Load() == nil {
		t.mu.Unlock()
		whole.lapse(fmt.Errorf("%w: its member %q was unlocked", ErrLost, h.lock.Name))
		t.mu.Lock()
	}
	d.receipt = h.uncount()
	t.mu.Unlock()
	if t.parts != nil && !d.repeated {
		d.parts = departAll(t.parts.holds)
	}
	return d
}

func departAll(holds []*Hold) []departure {
	departures := make([]departure, 0, len(holds))
	for _, h := range holds {
		if h != nil {
			departures = append(departures, h.depart())
		}
	}
	return departures
}

// wait returns the worst outcome: a loss, or else a delay.
func (d departure) wait(deadline time.Time) error {
	err := d.receipt.Wait(context.Background(), deadline)
	if errors.Is(err, ErrLost) && watchdog.Passed(d.hold.tenure.until()) {
		return nil // it was held until Unlock, and ran out while the release was on its way
	}
	for _, part := range d.parts {
		if failed := part.wait(deadline); failed != nil && !errors.Is(err, ErrLost) {
			err = failure("unlock", part.hold.lock.Name, failed)
		}
	}
	return err
}

// discard releases holds that no caller has seen.
func discard(holds ...*Hold) {
	deadline := time.Now().Add(tidyWait)
	for _, d := range departAll(holds) {
		_ = d.wait(deadline) // it goes on behind
	}
}
