package keyhold

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/watchdog"
)

// A group is the members of a multi-lock.
type group struct {
	given     []Locker  // in argument order
	members   []*locker // merged, in the order in which they are taken
	positions []int     // in members, for each of given

	indexed sync.Once
	index   map[engine.ID]int
}

// Group returns the Locker of a multi-lock. It reports to the client of its first member.
func (c *core) Group(given, sorted []Locker, positions []int, err error) Locker {
	g := &group{given: given, positions: positions, members: make([]*locker, len(sorted))}
	l := &locker{Description: engine.Description{ID: engine.ID{Kind: "multilock"}, Err: err}, core: c, group: g}
	if err != nil {
		return l
	}
	for i, member := range sorted {
		g.members[i] = member.(*locker)
	}
	l.core, l.Name = g.members[positions[0]].core, g.name()
	return l
}

func (l *locker) Members() ([]Locker, error) {
	switch {
	case l.Err != nil:
		return nil, failure("lock", l.Name, l.Err)
	case l.group != nil:
		return l.group.given, nil
	}
	return []Locker{l}, nil
}

func (g *group) name() string {
	const shown = 3
	var names []string
	for _, m := range g.members[:min(shown, len(g.members))] {
		names = append(names, m.Name)
	}
	if rest := len(g.members) - shown; rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), rest)
	}
	return strings.Join(names, ", ")
}

// equal is true for two nils.
func (g *group) equal(other *group) bool {
	return g == other || g != nil && other != nil && slices.EqualFunc(g.members, other.members,
		func(a, b *locker) bool { return a.ID == b.ID && a.Access == b.Access })
}

// parts is the holds of a group's members, in the same order.
type parts struct {
	holds []*Hold
	// sound is a time before which no part runs out. Other losses are pushed
	// to the whole, so Err need not visit every part each time.
	sound atomic.Pointer[time.Time]
}

func (p *parts) of(g *group, id engine.ID) *Hold {
	g.indexed.Do(func() {
		g.index = make(map[engine.ID]int, len(g.members))
		for i, m := range g.members {
			g.index[m.ID] = i
		}
	})
	if i, ok := g.index[id]; ok {
		return p.holds[i]
	}
	return nil
}

func (p *parts) check() error {
	if sound := p.sound.Load(); sound != nil && !watchdog.Passed(*sound) {
		return nil
	}
	until := p.until()
	for _, h := range p.holds {
		if cause := h.cause.Load(); cause != nil {
			return *cause
		}
	}
	p.sound.Store(&until)
	return nil
}

func (p *parts) until() time.Time {
	earliest := p.holds[0].ValidUntil()
	for _, h := range p.holds[1:] {
		if until := h.ValidUntil(); until.Before(earliest) {
			earliest = until
		}
	}
	return earliest
}

// Parts returns the holds of a multi-lock's members in argument order, each with
// its own fence. Members that name one lock share a hold, and a multi-lock among
// the members contributes its own. On any other hold it returns nil.
func (h *Hold) Parts() []*Hold {
	g := h.orReleased().lock.group
	if g == nil {
		return nil
	}
	holds := make([]*Hold, len(g.positions))
	for i, position := range g.positions {
		holds[i] = h.tenure.parts.holds[position]
	}
	return holds
}
