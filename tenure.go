package keyhold

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
)

// A tenure is one grant, shared by an outermost hold and the holds that re-enter
// it. A group's tenure has parts in place of a grant.
type tenure struct {
	grant engine.Grant
	parts *parts

	mu         sync.Mutex // guards the fields below, and those of its holds
	outermost  Hold
	downgraded *Hold
	count      engine.Count
	keepUntil  *time.Time // the latest of its ended holds'
	released   bool
	renewals   *renewals
}

func (l *locker) newOutermost(ctx context.Context, enclosing *Hold) *Hold {
	t := new(tenure)
	h := &t.outermost
	h.lock, h.parent, h.enclosing, h.tenure, h.depth = l, ctx, enclosing, t, 1
	return h
}

// await completes an attempt.
func (h *Hold) await(ctx context.Context, r request) error {
	t := h.tenure
	if h.outer != nil {
		if err := h.reenter(ctx, r); err != nil {
			return err
		}
	} else {
		if err := t.grant.Await(ctx, r.deadline); err != nil {
			return err
		}
		h.fence = t.grant.Fence()
		t.mu.Lock()
		h.count()
		t.mu.Unlock()
	}
	if !r.gathering {
		h.startLimit(r)
	}
	return nil
}

// startLimit starts the Lease or MaxHold of a nested hold. That of an outermost
// one is the grant's to see to.
func (h *Hold) startLimit(r request) {
	if h.outer != nil && r.limit() > 0 {
		h.tenure.mu.Lock()
		defer h.tenure.mu.Unlock()
		h.bound(time.Now().Add(r.limit()))
	}
}

// keep applies MinHold. It is for a hold that is certain to reach its caller.
func (h *Hold) keep(until time.Time) {
	h.tenure.mu.Lock()
	h.keepUntil = &until
	h.tenure.mu.Unlock()
	if parts := h.tenure.parts; parts != nil {
		for _, part := range parts.holds {
			part.keep(until)
		}
	}
}

func (t *tenure) check() error {
	if t.parts != nil {
		return t.parts.check()
	}
	return t.grant.Check()
}

func (t *tenure) until() time.Time {
	if t.parts != nil {
		return t.parts.until()
	}
	return t.grant.Until()
}

func (t *tenure) tally(access engine.Access) *int {
	if access == engine.Shared {
		return &t.count.Shared
	}
	return &t.count.Exclusive
}

// count needs the mutex.
func (h *Hold) count() {
	h.counted = true
	*h.tenure.tally(h.lock.Access)++
}

// uncount tells Redis that a hold is over, and releases the grant with the last.
// It needs the mutex.
func (h *Hold) uncount() engine.Receipt {
	t := h.tenure
	h.unseat()
	if !h.counted || t.released {
		return nil
	}
	h.counted = false
	*t.tally(h.lock.Access)--
	if h.keepUntil != nil && (t.keepUntil == nil || h.keepUntil.After(*t.keepUntil)) {
		t.keepUntil = h.keepUntil
	}
	if t.count != (engine.Count{}) {
		return t.grant.Recount(t.count)
	}
	t.released = true
	if t.keepUntil != nil && time.Now().Before(*t.keepUntil) {
		return t.grant.Release(*t.keepUntil)
	}
	return t.grant.Release(time.Time{})
}

// end reports false if the hold had ended already. It needs the mutex.
func (h *Hold) end(cause *error) bool {
	if !h.cause.CompareAndSwap(nil, cause) {
		return false
	}
	if ctx := h.ctx.Load(); ctx != nil {
		ctx.cancel(*cause)
	}
	if h.done != nil {
		close(h.done)
	}
	if h.nest != nil && h.nest.timer != nil {
		h.nest.timer.Stop()
	}
	return true
}

// A casualty is a hold that has just ended against its holder's will.
type casualty struct {
	hold, whole *Hold
	reported    bool
}

// fell ends h and every hold inside it. It needs the mutex.
func (h *Hold) fell(cause *error, fallen []casualty) []casualty {
	if h.end(cause) {
		fallen = append(fallen, casualty{h, h.whole, h.reported})
	}
	if h.nest != nil {
		for inner := range h.nest.inner {
			fallen = inner.fell(cause, fallen)
		}
	}
	h.unseat()
	return fallen
}

// Ended implements [engine.Listener]. The holds stay counted, since their work
// may still be running.
func (t *tenure) Ended(err error) {
	cause := failure("hold", t.outermost.lock.Name, err)
	t.mu.Lock()
	fallen := t.outermost.fell(&cause, nil)
	if t.downgraded != nil {
		fallen = t.downgraded.fell(&cause, fallen)
	}
	t.mu.Unlock()
	mourn(fallen, cause)
}

// lapse ends a hold although Redis still has its grant. A nested hold makes
// room for the next; an outermost one is left to its lease, or to Unlock.
func (h *Hold) lapse(err error) {
	t := h.tenure
	if h.cause.Load() != nil {
		return
	}
	if h.outer == nil {
		if t.grant != nil {
			t.grant.Abandon()
		}
		t.Ended(err)
		return
	}
	cause := failure("hold", h.lock.Name, err)
	t.mu.Lock()
	fallen := h.fell(&cause, nil)
	t.mu.Unlock()
	mourn(fallen, cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range fallen {
		c.hold.uncount()
	}
}

// mourn passes a loss on between a group and its parts, and reports it.
func mourn(fallen []casualty, cause error) {
	for _, c := range fallen {
		if c.whole != nil {
			c.whole.lapse(cause)
		}
		if parts := c.hold.tenure.parts; parts != nil {
			for _, part := range parts.holds {
				part.lapse(cause)
			}
		}
		if c.reported {
			go c.hold.reportLost(cause) // the caller may be the watchdog, which must not wait
		}
	}
}

// Lose ends the whole tenure of h as a loss, and lets go of its grant.
func (c *core) Lose(h *Hold) error {
	t := h.tenure
	t.Ended(fmt.Errorf("%w: a test took it away", ErrLost))
	if t.parts != nil {
		var errs []error
		for _, part := range t.parts.holds {
			errs = append(errs, c.Lose(part))
		}
		return errors.Join(errs...)
	}
	t.mu.Lock()
	var receipt engine.Receipt
	if !t.released {
		t.released, receipt = true, t.grant.Release(time.Time{})
	}
	t.mu.Unlock()
	return receipt.Wait(context.Background(), time.Now().Add(engine.Patience))
}
