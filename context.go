package keyhold

import (
	"cmp"
	"context"
	"iter"
)

type holdKey struct{}

// holdContext is the context of a hold.
type holdContext struct {
	context.Context
	cancel context.CancelCauseFunc
	hold   *Hold
}

func (c *holdContext) Value(key any) any {
	if key == (holdKey{}) {
		return c.hold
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

// holdsIn yields the holds of this lock from innermost outwards, open or not.
func (l *locker) holdsIn(innermost *Hold) iter.Seq[*Hold] {
	return func(yield func(*Hold) bool) {
		// A part's context leads to its whole, so that it re-enters the other parts.
		for h := innermost; h != nil; h = cmp.Or(h.whole.Load(), h.enclosing) {
			if found := h.find(l.ID); found != nil && !yield(found) {
				return
			}
		}
	}
}
