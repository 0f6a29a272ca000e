package keyhold

import (
	"context"
	"sync/atomic"
	"time"
)

type holdKey struct{}

// holdContext is the context of a hold.
type holdContext struct {
	context.Context
	cancel context.CancelCauseFunc
	hold   *Hold

	// These spare a call inside many holds a walk through all of them.
	deadline time.Time // zero if there is none
	level    int       // how many holds it is inside, with its own
	stretch  atomic.Pointer[stretch]
	skipped  atomic.Bool // its hold is in a stretch
}

func newHoldContext(h *Hold) *holdContext {
	c := &holdContext{hold: h, level: 1}
	c.Context, c.cancel = context.WithCancelCause(h.parent)
	if deadline, ok := h.parent.Deadline(); ok {
		c.deadline = deadline
	}
	if h.enclosing != nil {
		c.level += h.enclosing.ctx.Load().level // it was found by its context
	}
	return c
}

func (c *holdContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }

func (c *holdContext) Value(key any) any {
	switch key.(type) {
	case holdKey:
		return c.hold
	case probeKey:
		return nil // a probe begins with no hold
	}
	return c.Context.Value(key)
}

// Err has the hold read the clock, in case its timer is yet to fire.
func (c *holdContext) Err() error {
	if cause := c.hold.Err(); cause != nil {
		c.cancel(cause)
	}
	return c.Context.Err()
}

// FromContext returns the innermost hold of any lock in ctx, open or not, or nil.
func FromContext(ctx context.Context) *Hold {
	if ctx == nil {
		return nil
	}
	h, _ := ctx.Value(holdKey{}).(*Hold)
	return h
}

// Detach returns a context with the values of ctx, but with no hold, deadline or
// cancellation. Give it to work that outlives a hold or runs beside it, so that
// its Lock calls contend and do not re-enter.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), holdKey{}, (*Hold)(nil))
}
