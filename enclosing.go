package keyhold

import (
	"cmp"
	"iter"
	"sync/atomic"

	"github.com/keyhold-go/keyhold/internal/engine"
)

// holdsIn yields the holds of this lock from innermost outwards, open or not.
func (l *locker) holdsIn(innermost *Hold) iter.Seq[*Hold] {
	return func(yield func(*Hold) bool) {
		for h := innermost; h != nil; {
			if found := h.find(l.ID); found != nil && !yield(found) {
				return
			}
			if s := h.stretch(); s != nil && !s.locks[l.ID] {
				h = s.beyond
			} else {
				h = h.outwards()
			}
		}
	}
}

// outwards leads from a part to its whole, so that a part's context re-enters the other parts.
func (h *Hold) outwards() *Hold { return cmp.Or(h.whole.Load(), h.enclosing) }

// A stretch is a run of holds, each inside the next, that a search can skip in one step.
// Without them, locks that are taken one inside another would cost quadratic time.
type stretch struct {
	locks  map[engine.ID]bool
	beyond *Hold
	joined uint64 // lateParts when it was made
}

const shortestStretch = 32

// lateParts counts the holds that became parts of a multi-lock when they were already in a
// stretch, which then lacks the other parts. It takes a wrapper that nests deeply in its Lock.
var lateParts atomic.Uint64

// stretch returns the one that begins at h, if any does. Its length is the greatest power of
// two that divides h's level, so a few of them cover any depth.
func (h *Hold) stretch() *stretch {
	c := h.ctx.Load()
	if c == nil || c.level%shortestStretch != 0 {
		return nil
	}
	joined := lateParts.Load()
	if s := c.stretch.Load(); s != nil && s.joined == joined {
		return s
	}
	s := &stretch{locks: map[engine.ID]bool{}, beyond: h, joined: joined}
	for left := c.level & -c.level; left > 0 && s.beyond != nil; left-- {
		if covered := s.beyond.ctx.Load(); covered != nil {
			covered.skipped.Store(true)
		}
		s.add(s.beyond)
		s.beyond = s.beyond.outwards()
	}
	c.stretch.Store(s)
	return s
}

func (s *stretch) add(h *Hold) {
	s.locks[h.lock.ID] = true
	for part := range h.eachPart {
		s.add(part)
	}
}

// becomePartOf has a search from h go on to whole.
func (h *Hold) becomePartOf(whole *Hold) {
	h.whole.Store(whole)
	if c := h.ctx.Load(); c != nil && c.skipped.Load() {
		lateParts.Add(1)
	}
}
