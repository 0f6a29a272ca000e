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
	reportsTo *keyhold.Client // that of the first member that has one
}

type member struct {
	*engine.Description
	locker keyhold.Locker
	target engine.Target
	client *keyhold.Client
	form   form
	index  int // in given
}

type form uint8

const (
	own     form = iota // it can be merged, and taken in bulk
	wrapper             // a user's type around one of our locks
	unknown             // a user's type that leads to no single lock
)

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
	target, client, ours := bridge.Root.Identify(l)
	inner, nested := target.(*group)
	g.reportsTo = cmp.Or(g.reportsTo, client)
	switch {
	case target != nil && target.Describe().Err != nil:
		return bridge.Root.Fail("lock", target.Describe().Name, target.Describe().Err)
	case nested && ours != nil:
		g.given = append(g.given, inner.given...)
	case nested || target == nil:
		nameless := &engine.Description{ID: engine.ID{Name: fmt.Sprintf("%T", l)}, Access: engine.Separate}
		g.given = append(g.given, member{Description: nameless, locker: l, target: target, client: client, form: unknown})
	case ours == nil:
		g.given = append(g.given, member{Description: target.Describe(), locker: l, target: target, client: client, form: wrapper})
	default:
		g.given = append(g.given, member{Description: target.Describe(), locker: ours, target: target, client: client})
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
		switch same := last >= 0 && m.ID == g.members[last].ID; {
		case !same || m.form != own && m.Access == engine.Separate:
			g.members, position = append(g.members, m), last+1
		case m.form != own:
			g.members = append(g.members, m) // its Lock must be called, though it shares a hold
		case m.Access == engine.Separate:
			g.members[last].addWeight(m)
		}
		g.positions[m.index] = position
	}
}

// takingOrder goes by key, with the unknown members last. Of one lock's members a
// write comes first, and so stands for the rest.
func takingOrder(a, b member) int {
	if a.form == unknown || b.form == unknown {
		return cmp.Or(cmp.Compare(a.form, b.form), cmp.Compare(a.index, b.index))
	}
	if byKey := strings.Compare(a.Key, b.Key); byKey != 0 {
		return byKey
	}
	return cmp.Or(strings.Compare(a.Kind, b.Kind), strings.Compare(a.Scope, b.Scope), cmp.Compare(a.Access, b.Access), cmp.Compare(a.form, b.form))
}

// addWeight keeps the smaller number of permits, which satisfies both callers.
func (m *member) addWeight(more member) {
	a, b := m.target.(*engine.Lock), more.target.(*engine.Lock)
	m.target = new(a.Weighing(a.Weight+b.Weight, min(a.Permits, b.Permits)))
	m.locker = bridge.Root.NewLocker(m.client, m.target, nil)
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
		if m.form == unknown {
			maphash.WriteComparable(&id, m.Description) // its address, since nothing says what it equals
		}
		if m.target != nil && !scopes[m.target.Describe().Scope] {
			scopes[m.target.Describe().Scope], g.clients = true, append(g.clients, m.target.Clients()...)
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

// Clients implements [engine.Target].
func (g *group) Clients() []*engine.Client { return g.clients }

// firstPeer returns the first member that another process might take after member i.
// Members with one key on different clients have no order that all agree on, and an
// unknown member has no order at all.
func (g *group) firstPeer(i int) int {
	if g.members[i].form == unknown {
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
