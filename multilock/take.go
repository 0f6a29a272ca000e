package multilock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
)

// The members tried at once. After a miss the window starts small again, so
// that many busy members do not each cost a try of all the rest.
const (
	widestWindow   = 1024
	narrowedWindow = 16
)

// takeAll waits for a member only while all that it holds sorts strictly before that
// one, so no two callers can wait for each other.
func (g *grant) takeAll() error {
	for i := range g.members {
		if g.knownStuck(i) { // the others would only be taken to be let go
			if err := g.waitFor(i); err != nil {
				return err
			}
			break
		}
	}
	for window := widestWindow; g.next < len(g.members); {
		if g.skipsTry(g.next) {
			g.letGoFrom(g.next)
			if err := g.waitFor(g.next); err != nil {
				return err
			}
		}
		tried := time.Now()
		end, missed, err := g.try(g.next, window)
		if err == nil {
			g.next, window = end, min(2*window, widestWindow)
			continue
		}
		g.next = g.firstPeer(missed)
		if g.inOwnWay(err, g.next, missed) {
			return bridge.Root.Fail("lock", g.members[missed].Name, errs.Invalid("two members exclude each other on one key"))
		}
		mayPass := errors.Is(err, errs.ErrBusy) || errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrLost)
		if g.options.Overdue() || !mayPass {
			return err
		}
		missed = g.positions[g.members[missed].index] // the member whose hold it shares, if any
		g.letGoFrom(g.next)
		if err := g.waitAfterMiss(missed, err, time.Since(tried)); err != nil {
			return err
		}
		window = max(narrowedWindow, missed-g.next+1)
	}
	return nil
}

// skipsTry reports whether to wait for member i at once. A try is no use where others are
// waiting, and a wrapper sees one call where one will do.
func (g *grant) skipsTry(i int) bool {
	return !g.slots[i].taken && !g.hasPeer(i) && (g.waitedFor(i) > 0 || g.members[i].form != own && g.reach <= i)
}

// try makes one attempt at one wrapper, or at once at a window of other members. It
// returns where it stopped, and the first member that failed.
func (g *grant) try(from, window int) (end, missed int, err error) {
	once := g.options
	if once.Try, once.Deadline = true, (time.Time{}); g.members[from].form != own {
		if err = g.takeAlone(from, once); err != nil {
			g.sight(from, err)
		}
		return from + 1, from, err
	}
	window = min(window, len(g.members)-from)
	lockers, positions := make([]keyhold.Locker, 0, window), make([]int, 0, window)
	for end = from; end < from+window && g.members[end].form == own; end++ {
		if g.slots[end].taken {
			continue
		}
		if end > from && g.skipsTry(end) {
			break // those after it would be taken from others for nothing
		}
		lockers, positions = append(lockers, g.members[end].locker), append(positions, end)
	}
	bridge.Root.LockAll(g.ctx, lockers, bridge.Root.MemberOptions(once), func(i int, h *keyhold.Hold, failed error) {
		if failed == nil {
			g.keep(positions[i], h)
			return
		}
		if g.sight(positions[i], failed); err == nil {
			missed, err = positions[i], failed
		}
	})
	return end, missed, err
}

// takeAlone goes through the member's own methods.
func (g *grant) takeAlone(i int, o engine.Options) error {
	if g.slots[i].taken {
		return nil
	}
	m, ctx := g.members[i], g.ctx
	// A wrapper of a lock that is already taken re-enters it, and leaves again.
	first := g.slots[g.positions[m.index]].hold
	if first != nil {
		ctx = context.WithoutCancel(first.Context()) // the first wrapper may have ended its own
	}
	h, err := g.call(ctx, m, o)
	if err != nil {
		return err
	}
	if g.keep(i, h); h != nil && m.form == wrapper && (h.Name() != m.Name || first != nil && h.Depth() == 1) {
		return bridge.Root.Fail("lock", h.Name(), errs.Invalid("a member's Lock and Held lead to different locks"))
	}
	if first != nil {
		engine.WaitFor(release(g.slots[i:i+1]), engine.CleanUpWait)
		g.slots[i].hold = nil
	}
	return nil
}

// fakePatience is the least time that a fake gets before it counts as busy.
const fakePatience = time.Second

func (g *grant) call(ctx context.Context, m member, o engine.Options) (*keyhold.Hold, error) {
	if g.options.Try {
		return m.locker.TryLock(ctx, bridge.Root.MemberOptions(o)...)
	}
	if m.target != nil || !o.Try && o.Deadline.IsZero() {
		return m.locker.Lock(ctx, bridge.Root.MemberOptions(o)...)
	}
	// A fake cannot read an Option, so only its context can end its wait.
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(max(time.Until(o.Deadline), fakePatience), cancel)
	h, err := m.locker.Lock(ctx, bridge.Root.MemberOptions(o)...)
	if !timer.Stop() && errors.Is(err, context.Canceled) {
		err = errs.ErrBusy
	}
	return h, err
}

func (g *grant) keep(i int, h *keyhold.Hold) {
	g.slots[i], g.reach = slot{true, h}, max(g.reach, i+1)
	g.holding.begin()
}

func (g *grant) letGoFrom(i int) {
	if i < g.reach {
		release(g.slots[i:g.reach])
		clear(g.slots[i:g.reach])
		g.reach = i
	}
	if g.reach == 0 {
		g.holding.end(time.Now())
	}
}

// inOwnWay reports whether the holder in err is a member from this one on, which happens
// when two clients lead to one server. A semaphore's holder is only one among many, so
// that counts only if the members need more than all its permits.
func (g *grant) inOwnWay(err error, from, missed int) bool {
	if lock, ok := g.members[missed].target.(*engine.Lock); ok && lock.Permits > 0 {
		left := lock.Permits
		for _, m := range g.members[from : missed+1] {
			if m.ID == lock.ID {
				left -= m.target.(*engine.Lock).Weight
			}
		}
		if left >= 0 {
			return false
		}
	}
	return bridge.Root.HeldByOneOf(err, holdsOf(g.slots[from:max(from, g.reach)]))
}

// confirm asks Redis again for members that were taken a while ago, and starts their
// limit. A member that is gone ends by itself, and the caller then starts over.
func (g *grant) confirm() error {
	if fresh := g.waits == 0 || time.Since(g.holding.since) < shortestPatience; fresh && g.options.Limit() == 0 {
		return nil
	}
	for holds := range slices.Chunk(holdsOf(g.slots), 16*widestWindow) {
		if err := g.retry.Do(g.ctx, func() error { return g.confirmOnce(holds) }); err != nil {
			return err
		}
	}
	return nil
}

func (g *grant) confirmOnce(holds []*keyhold.Hold) error {
	receipts := make(engine.Receipts, len(holds))
	for i, h := range holds {
		receipts[i] = bridge.Root.Confirm(h, g.options)
	}
	err := receipts.Wait(g.ctx, time.Now().Add(2*engine.Patience))
	switch {
	case errors.Is(err, errs.ErrLost):
		return nil
	case err != nil && g.options.Overdue():
		return errs.Permanent(err)
	}
	return err
}
