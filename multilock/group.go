package multilock

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
)

const maxMembers = 100_000

// A group is the members of a Mutex, and its [engine.Target].
type group struct {
	engine.Description
	given     []member // in argument order
	members   []member // merged, in the order in which they are taken
	positions []int    // in members, for each of given
	clients   []*engine.Client
}

type member struct {
	*engine.Description
	locker  keyhold.Locker
	target  engine.Target // nil if the member is a wrapper that leads to no single lock
	client  *keyhold.Client
	wrapped bool // locker is the user's own type, so it cannot be merged or taken in bulk
	repeats bool // it is a wrapper of the same lock as the member before it
	index   int  // in given
}

func newGroup(lockers []keyhold.Locker) *group {
	g := &group{given: make([]member, 0, min(len(lockers), maxMembers))}
	if g.Kind, g.Access, g.Err = "multilock", engine.Separate, g.addAll(lockers); g.Err == nil {
		g.arrange()
		g.identify()
	}
	return g
}

func (g *group) addAll(lockers []keyhold.Locker) error {
	if len(lockers) == 0 {
		return errs.Invalid("a multi-lock needs at least one member")
	}
	for i, l := range lockers {
		if v := reflect.ValueOf(l); l == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return errs.Invalid("member %d is nil", i)
		}
		if err := g.add(l); err != nil {
			return err
		}
		if len(g.given) > maxMembers {
			return errs.Invalid("a multi-lock has at most %d members", maxMembers)
		}
	}
	return nil
}

func (g *group) add(l keyhold.Locker) error {
	target, client, own := bridge.Identify(l)
	inner, nested := target.(*group)
	switch {
	case target != nil && target.Describe().Err != nil:
		return bridge.Fail("lock", target.Describe().Name, target.Describe().Err)
	case nested && own != nil:
		g.given = append(g.given, inner.given...)
	case nested || target == nil:
		unknown := &engine.Description{ID: engine.ID{Name: fmt.Sprintf("%T", l)}, Access: engine.Separate}
		g.given = append(g.given, member{Description: unknown, locker: l, client: client, wrapped: true})
	default:
		g.given = append(g.given, member{Description: target.Describe(), locker: cmp.Or(own, l), target: target, client: client, wrapped: own == nil})
	}
	return nil
}

// arrange sorts and merges the members, and notes where each ended up.
func (g *group) arrange() {
	sorted := slices.Clone(g.given)
	for i := range sorted {
		sorted[i].index = i
	}
	slices.SortFunc(sorted, takingOrder)
	g.members, g.positions = sorted[:0], make([]int, len(sorted))
	position := 0
	for _, m := range sorted {
		last := len(g.members) - 1
		switch same := last >= 0 && m.target != nil && m.ID == g.members[last].ID; {
		case !same || m.wrapped && m.Access == engine.Separate:
			g.members, position = append(g.members, m), last+1
		case m.wrapped:
			m.repeats = true
			g.members = append(g.members, m)
		case m.Access == engine.Separate:
			g.members[last].addWeight(m)
		}
		g.positions[m.index] = position
	}
}

// takingOrder goes by key. Of one lock's members a write comes first, and so stands
// for the rest.
func takingOrder(a, b member) int {
	if order := cmp.Or(falseFirst(a.target == nil, b.target == nil), strings.Compare(a.Key, b.Key)); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.Kind, b.Kind), strings.Compare(a.Scope, b.Scope),
		cmp.Compare(a.Access, b.Access), falseFirst(a.wrapped, b.wrapped), cmp.Compare(a.index, b.index))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// addWeight keeps the smaller number of permits, which satisfies both callers.
func (m *member) addWeight(more member) {
	a, b := m.target.(*engine.Lock), more.target.(*engine.Lock)
	m.target = new(a.Weighing(a.Weight+b.Weight, min(a.Permits, b.Permits)))
	m.locker = bridge.NewLocker(m.client, m.target, nil)
}

var idSeed = maphash.MakeSeed()

// identify gives groups with the same members the same ID, and finds the clients.
func (g *group) identify() {
	var id maphash.Hash
	id.SetSeed(idSeed)
	scopes := map[string]bool{}
	for _, m := range g.members {
		maphash.WriteComparable(&id, m.ID)
		maphash.WriteComparable(&id, m.Access)
		if m.target == nil {
			maphash.WriteComparable(&id, m.Description) // its address, since nothing says what it equals
		} else if !scopes[m.Scope] {
			scopes[m.Scope], g.clients = true, append(g.clients, m.target.Clients()...)
		}
	}
	g.Scope = strconv.FormatUint(id.Sum64(), 36)

	const shown = 3
	var names []string
	for _, m := range g.members[:min(shown, len(g.members))] {
		names = append(names, m.Name)
	}
	if g.Name = strings.Join(names, ", "); len(g.members) > shown {
		g.Name += fmt.Sprintf(" and %d more", len(g.members)-shown)
	}
}

// reportsTo returns the client of the first member that has one.
func (g *group) reportsTo() *keyhold.Client {
	for _, m := range g.given {
		if m.client != nil {
			return m.client
		}
	}
	return nil
}

// Clients implements [engine.Target].
func (g *group) Clients() []*engine.Client { return g.clients }

// firstPeer returns the first member that another process might take after member i.
// Members with one key on different clients have no order that all agree on, and an
// unknown member has no order at all.
func (g *group) firstPeer(i int) int {
	if g.members[i].target == nil {
		return 0
	}
	for i > 0 && g.members[i].Key == g.members[i-1].Key {
		i--
	}
	return i
}

func (g *group) hasPeer(i int) bool {
	return g.firstPeer(i) < i || i+1 < len(g.members) && g.members[i+1].Key == g.members[i].Key
}
