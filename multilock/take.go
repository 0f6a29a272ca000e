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
	"github.com/keyhold-go/keyhold/internal/retry"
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
	for next, window := 0, widestWindow; next < len(g.members); {
		// A wrapper sees one call where one will do.
		if g.members[next].form != own && g.reach <= next && !g.hasPeer(next) {
			if err := g.waitFor(next); err != nil {
				return err
			}
		}
		end, missed, err := g.try(next, window)
		if err == nil {
			next, window = end, min(2*window, widestWindow)
			continue
		}
		next = g.firstPeer(missed)
		if g.inOwnWay(err, next, missed) {
			return bridge.Root.Fail("lock", g.members[missed].Name, errs.Invalid("two members exclude each other on one key"))
		}
		mayPass := errors.Is(err, errs.ErrBusy) || errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrLost)
		if g.options.Overdue() || !mayPass {
			return err
		}
		missed = g.positions[g.members[missed].index] // the member whose hold it shares, if any
		g.letGoFrom(next)
		if g.waits > 0 && g.hasPeer(missed) {
			g.standBack()
		}
		if err := g.waitFor(missed); err != nil {
			return err
		}
		window = max(narrowedWindow, missed-next+1)
	}
	return nil
}

// try makes one attempt at one wrapper, or at once at a window of other members. It
// returns where it stopped, and the first member that failed.
func (g *grant) try(from, window int) (end, missed int, err error) {
	once := g.options
	if once.Try, once.Deadline = true, (time.Time{}); g.members[from].form != own {
		return from + 1, from, g.takeAlone(from, once)
	}
	window = min(window, len(g.members)-from)
	lockers, positions := make([]keyhold.Locker, 0, window), make([]int, 0, window)
	for end = from; end < from+window && g.members[end].form == own; end++ {
		if !g.slots[end].taken {
			lockers, positions = append(lockers, g.members[end].locker), append(positions, end)
		}
	}
	bridge.Root.LockAll(g.ctx, lockers, bridge.Root.MemberOptions(once), func(i int, h *keyhold.Hold, failed error) {
		if failed == nil {
			g.keep(positions[i], h)
		} else if err == nil {
			missed, err = positions[i], failed
		}
	})
	return end, missed, err
}

// standBack keeps callers from trading the same members for ever. Its random pause
// grows to a second, since it has to outlast the others' round trips.
func (g *grant) standBack() {
	waiting, stop := g.options.UntilDeadline(g.ctx)
	defer stop()
	_ = retry.Sleep(waiting, g.retry.Jitter(2*time.Millisecond<<min(g.waits, 9))) // the wait that follows reports an end
}

func (g *grant) waitFor(i int) error {
	g.waits++
	return g.takeAlone(i, g.options)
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

func (g *grant) keep(i int, h *keyhold.Hold) { g.slots[i], g.reach = slot{true, h}, max(g.reach, i+1) }

func (g *grant) letGoFrom(i int) {
	if i < g.reach {
		release(g.slots[i:g.reach])
		clear(g.slots[i:g.reach])
		g.reach = i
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
	if g.waits == 0 && g.options.Limit() == 0 {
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
