package multilock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// This file tells a member that is stuck from one that changes hands. To let go for one of
// those would be a mistake: under load every caller would reach it with nothing else held,
// find the rest taken by the next caller, and waste its turn.

// A sighting is a holder that tries and probes have met, from the first time to the last.
// The holder is empty if they met none, as behind a dead waiter.
type sighting struct {
	holder      errs.Busy
	first, last time.Time
}

func (s sighting) stillFor() time.Duration { return s.last.Sub(s.first) }

// sight notes what a try or a probe of member i has met.
func (g *grant) sight(i int, err error) {
	holder, _ := errors.AsType[errs.Busy](err)
	s := g.sightings[i]
	if s.last = time.Now(); s.first.IsZero() || s.holder != holder {
		s.holder, s.first = holder, s.last
	}
	if g.sightings == nil {
		g.sightings = map[int]sighting{}
	}
	g.sightings[i] = s
}

// awaitStall reports true once member i has kept one holder for the patience, or Redis does
// not say who has it. It reports false when ctx ends.
func (g *grant) awaitStall(ctx context.Context, i int, patience time.Duration) bool {
	for retry.Sleep(ctx, patience) == nil {
		if waited := g.waitedFor(i); waited > 0 && waited < patience/2 {
			continue // a caller on this client has got in, which can leave the owner as it was
		}
		holder, err := g.probe(ctx, i)
		if err != nil {
			return ctx.Err() == nil
		}
		if g.sight(i, holder); g.sightings[i].stillFor() >= patience {
			return true
		}
	}
	return false
}

// A holderLister is a target that can say who has it. All are but a group, and nothing is
// held while one of those is awaited.
type holderLister interface {
	Holders(context.Context) ([]engine.Listed, error)
}

// probe returns a holder of member i: the one last sighted, if that is still in. It only
// looks, since a try could take the member from the very call that waits for it.
func (g *grant) probe(ctx context.Context, i int) (errs.Busy, error) {
	ctx, cancel := context.WithTimeout(ctx, engine.CleanUpWait+g.leastPatience())
	defer cancel()
	holders, err := g.members[i].target.(holderLister).Holders(ctx)
	if err != nil || len(holders) == 0 {
		return "", err
	}
	last := g.sightings[i].holder
	if slices.ContainsFunc(holders, func(h engine.Listed) bool { return h.Owner == string(last) }) {
		return last, nil
	}
	return errs.Busy(holders[0].Owner), nil
}

// waitedFor is how long callers on the member's client have waited for it without any getting
// in. It is 0 if none waits, and for a member that this call would not queue for.
func (g *grant) waitedFor(i int) time.Duration {
	m := &g.members[i]
	lock, queues := m.target.(*engine.Lock)
	if !queues || g.options.Try || g.positions[m.index] != i {
		return 0
	}
	waited := lock.StuckFor()
	if waited > 0 && bridge.Root.Reenters(g.ctx, lock) {
		return 0
	}
	return waited
}

// knownStuck reports whether another call has found member i stuck, and nobody on its client
// has got in since.
func (g *grant) knownStuck(i int) bool {
	waited := g.waitedFor(i)
	return waited > 0 && time.Since(stalls.found(g.members[i].ID)) < waited+g.leastPatience()
}

// stalls is shared by all multi-locks, since a Mutex holds no state. A lock's ID names its client.
var stalls = stallTable{byLock: map[engine.ID]*stall{}}

// A stallTable has the locks that were found stuck, for as long as calls wait for them.
type stallTable struct {
	mu     sync.Mutex // guards byLock and its entries
	byLock map[engine.ID]*stall
}

type stall struct {
	found   time.Time // last
	waiters int
}

// join keeps a lock in the table. Found says that the caller has itself seen that it is stuck.
func (t *stallTable) join(lock engine.ID, found bool) (leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byLock[lock]
	if s == nil {
		s = new(stall)
		t.byLock[lock] = s
	}
	if s.waiters++; found {
		s.found = time.Now()
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if s.waiters--; s.waiters == 0 {
			delete(t.byLock, lock)
		}
	}
}

// found returns when the lock was last found stuck, or the zero time.
func (t *stallTable) found(lock engine.ID) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.byLock[lock]; s != nil {
		return s.found
	}
	return time.Time{}
}
