package keyhold

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/states"
	"github.com/keyhold-go/keyhold/watchdog"
)

type holdState uint8

const (
	pending  holdState = iota // Lock is under way
	granted                   // the observer has not been told; a multi-lock's part stays so
	open                      // Lock has returned it
	lost                      // it has ended, but Redis still counts it, since its work may be running
	replaced                  // a lost nested hold that has made room for the next
	unlocked
)

var holdTransitions = states.Table[holdState]{
	pending:  {granted},
	granted:  {open, lost, unlocked},
	open:     {lost, unlocked},
	lost:     {replaced, unlocked},
	replaced: {unlocked},
	unlocked: {},
}

// end moves h on, and tells its user if it had not ended before. It needs the mutex.
func (h *Hold) end(to holdState, cause *error) bool {
	if !holdTransitions.Move(&h.state, to) {
		return false
	}
	if !h.cause.CompareAndSwap(nil, cause) {
		return true
	}
	if ctx := h.ctx.Load(); ctx != nil {
		ctx.cancel(*cause)
	}
	if h.done != nil {
		close(h.done)
	}
	if h.nesting != nil && h.nesting.timer != nil {
		h.nesting.timer.Stop()
	}
	return true
}

// A release is an Unlock that Redis has yet to confirm. It is an [engine.Receipt].
type release struct {
	hold    *Hold
	was     holdState
	receipt engine.Receipt
}

// release ends the hold before anything is sent, since from then on someone else
// may have the lock.
func (h *Hold) release() release {
	_ = h.Err() // reads the clock
	s := h.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	r := release{h, h.state, engine.Done}
	if !h.end(unlocked, &errs.ErrReleased) || r.was == replaced {
		return r
	}
	if whole := h.whole.Load(); whole != nil && whole.cause.Load() == nil {
		s.mu.Unlock()
		whole.lose(fmt.Errorf("%w: its member %q was unlocked", ErrLost, h.lock.Name))
		s.mu.Lock()
	}
	h.leaveOuter()
	r.receipt = h.uncount()
	return r
}

// Wait also reports the end of a hold that was open.
func (r release) Wait(ctx context.Context, deadline time.Time) error {
	h, err := r.hold, r.receipt.Wait(ctx, deadline)
	if errors.Is(err, ErrLost) && h.shared.parts == nil && watchdog.Passed(h.shared.lease.Until()) {
		err = nil // it was held until Unlock, and ran out while the release was on its way
	}
	if err = failure("unlock", h.lock.Name, err); r.was == open {
		h.reportEnd(err)
	}
	return err
}

// discard releases a hold that no caller has seen.
func (h *Hold) discard() { engine.WaitFor(h.release(), engine.CleanUpWait) }

// discardUnless is deferred around the user's observer and logger. If one of them
// unwinds the stack, nobody would be left to unlock h.
func (h *Hold) discardUnless(returned **Hold) {
	if *returned == nil {
		h.discard()
	}
}

// A loss is a hold that has just ended against its holder's will.
type loss struct {
	hold *Hold
	was  holdState
}

// Ended implements [lease.Holder].
func (s *sharedGrant) Ended(err error) {
	cause := failure("hold", s.outermost.lock.Name, err)
	s.mu.Lock()
	losses := s.outermost.endWithNested(&cause, nil)
	if s.downgraded != nil {
		losses = s.downgraded.endWithNested(&cause, losses)
	}
	s.mu.Unlock()
	propagate(losses, cause)
}

// endWithNested ends h and every hold inside it. It needs the mutex.
func (h *Hold) endWithNested(cause *error, losses []loss) []loss {
	if was := h.state; h.end(lost, cause) {
		losses = append(losses, loss{h, was})
	}
	if h.nesting != nil {
		for nested := range h.nesting.holds {
			losses = nested.endWithNested(cause, losses)
		}
	}
	h.leaveOuter()
	return losses
}

// lose ends a hold although Redis still has its grant. A nested hold makes room
// for the next; an outermost one is left to its lease, or to Unlock.
func (h *Hold) lose(err error) {
	s := h.shared
	switch {
	case h.cause.Load() != nil:
	case s.parts != nil:
		s.lease.End(err)
	case h.outer == nil:
		s.mu.Lock()
		if s.count != (engine.Count{}) { // or else the lease may be another goroutine's by now
			s.lease.Abandon()
		}
		s.mu.Unlock()
		s.Ended(err)
	default:
		h.loseNested(failure("hold", h.lock.Name, err))
	}
}

// loseNested tells any multi-locks before it tells Redis, which may free the lock.
func (h *Hold) loseNested(cause error) {
	h.shared.mu.Lock()
	losses := h.endWithNested(&cause, nil)
	h.shared.mu.Unlock()
	propagate(losses, cause)
	h.shared.mu.Lock()
	defer h.shared.mu.Unlock()
	for _, l := range losses {
		if holdTransitions.Move(&l.hold.state, replaced) {
			l.hold.uncount()
		}
	}
}

// propagate passes losses on between multi-locks and their parts, and reports them.
func propagate(losses []loss, cause error) {
	for _, l := range losses {
		if whole := l.hold.whole.Load(); whole != nil {
			whole.lose(cause)
		}
		for part := range l.hold.eachPart {
			part.lose(cause)
		}
		if l.was == open {
			go l.hold.reportEnd(cause) // the caller may be the watchdog, which must not wait
		}
	}
}
