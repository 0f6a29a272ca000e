package multilock

import (
	"context"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// A grant is one attempt to take every member, and then their holds. Only Await
// writes its fields.
type grant struct {
	*group
	options engine.Options
	holder  lease.Holder
	lease   lease.Lease
	retry   retry.Policy

	// The members are taken with ctx, which Close also ends. It is the parent of their
	// holds' contexts, so it lasts until they are released.
	ctx    context.Context
	cancel context.CancelCauseFunc

	slots []slot // one for each member
	next  int    // every member before this one is taken
	reach int    // no member from this one on is taken

	waits     int  // for one member each
	hasLetGo  bool // for a member that was stuck
	holding   holdingTime
	sightings map[int]sighting // of the members that were missed
}

type slot struct {
	taken bool
	hold  *keyhold.Hold // nil for a fake, and for a member that repeats another
}

// Begin implements [engine.Target]. The work is Await's.
func (g *group) Begin(o engine.Options, holder lease.Holder) engine.Grant {
	policy := retry.New(0, 0)
	for _, c := range g.clients {
		if c.TTL > policy.Limit {
			policy = c.Retry
		}
	}
	return &grant{group: g, options: o, holder: holder, retry: policy, slots: make([]slot, len(g.members))}
}

// Await implements [engine.Grant].
func (g *grant) Await(ctx context.Context, _ time.Time) (err error) {
	g.ctx, g.cancel = context.WithCancelCause(ctx)
	detach, granted := engine.Attach(g.clients, g.cancel), false
	defer func() { // a wrapper may panic
		if !granted {
			defer engine.WaitFor(g.Release(time.Time{}), engine.CleanUpWait)
		}
		detach()
	}()
	if err = g.takeAll(); err == nil {
		err = g.confirm()
	}
	if g.ctx.Err() != nil && ctx.Err() == nil {
		return errs.ErrClosed
	}
	if err != nil {
		return err
	}
	lease.InitOver(&g.lease, g, holdsOf(g.slots))
	granted = true
	return g.lease.Start(g.holder, time.Time{}, 0)
}

// Parts returns the members' holds in argument order, for [keyhold.Hold.Parts].
func (g *grant) Parts() []*keyhold.Hold {
	parts := make([]*keyhold.Hold, len(g.positions))
	for i, position := range g.positions {
		parts[i] = g.slots[position].hold
	}
	return parts
}

// Release implements [engine.Grant]. Each member knows its own MinHold.
func (g *grant) Release(time.Time) engine.Receipt {
	defer g.cancel(errs.ErrReleased)
	return release(g.slots)
}

func holdsOf(slots []slot) []*keyhold.Hold {
	holds := make([]*keyhold.Hold, 0, len(slots))
	for _, s := range slots {
		if s.hold != nil {
			holds = append(holds, s.hold)
		}
	}
	return holds
}

func release(slots []slot) engine.Receipt {
	receipts := make(engine.Receipts, 0, len(slots))
	for _, h := range holdsOf(slots) {
		receipts = append(receipts, bridge.Root.Release(h))
	}
	return receipts
}

// Lease implements [engine.Grant].
func (g *grant) Lease() *lease.Lease { return &g.lease }

// Fence implements [engine.Grant]. Only the members have one.
func (*grant) Fence() int64 { return 0 }

// Owner implements [engine.Grant]. Only the members have one.
func (*grant) Owner() string { return "" }

// Recount implements [engine.Grant]. It is the members that are re-entered, so it has nothing to store.
func (*grant) Recount(_ engine.Count, to engine.Reporter) { to.Report(nil) }

// Renew implements [lease.Store]. The members renew themselves.
func (*grant) Renew(_ time.Duration, done func(error)) { done(nil) }

// Ended implements [lease.Store]. The members stay taken while the work unwinds.
func (g *grant) Ended(cause error) { g.cancel(cause) }
