// Package multilock takes several locks as one: all of them or none.
//
// The members may be of any kind, in any cluster slots, on any clients. They are
// always taken in the order of their keys, so callers cannot deadlock by naming
// them in different orders. Members that are free are taken in bulk.
//
// It is taken through the methods of [keyhold.Locker]: Do, Lock and TryLock.
package multilock

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
)

const maxMembers = 100_000

// A Mutex is a lock on all of its members. It is a [keyhold.Locker].
//
// Its hold is lost when any member is, and [keyhold.Hold.Parts] gives each
// member's fence. The hold's context re-enters every member. Members are renewed
// while the others are awaited, and Lease, MaxHold and MinHold count from when the
// last is taken.
type Mutex struct {
	keyhold.Locker
	origin
}

type origin = lockers.Origin

// New returns a lock on 1 to 100,000 of keyhold's own Lockers. Members that name
// one lock are merged: a write covers a read, and weights add up. It does no I/O;
// a bad argument is [keyhold.ErrInvalid] from the first call.
func New(members ...keyhold.Locker) *Mutex {
	given, err := flatten(members)
	sorted, positions := arrange(given)
	m := new(Mutex)
	m.Locker = lockers.Wrap(&m.origin, lockers.Group(given, sorted, positions, err))
	return m
}

func flatten(members []keyhold.Locker) ([]keyhold.Locker, error) {
	if len(members) == 0 {
		return nil, engine.Invalid("a multi-lock needs at least one member")
	}
	given := make([]keyhold.Locker, 0, min(len(members), maxMembers))
	for i, member := range members {
		own, ok := lockers.Unwrap(member)
		if !ok {
			return nil, engine.Invalid(fmt.Sprintf("member %d is nil or not one of keyhold's own Lockers", i))
		}
		singles, err := own.Members()
		if err != nil {
			return nil, err
		}
		if given = append(given, singles...); len(given) > maxMembers {
			return nil, engine.Invalid(fmt.Sprintf("a multi-lock has at most %d members", maxMembers))
		}
	}
	return given, nil
}

type member struct {
	engine.ID
	key    string
	access engine.Access
	own    lockers.Own
	given  int
}

// arrange sorts and merges the members, and says where each ended up.
func arrange(given []keyhold.Locker) (sorted []keyhold.Locker, positions []int) {
	members := make([]member, len(given))
	for i, l := range given {
		own, _ := lockers.Unwrap(l)
		d := own.Target().Describe()
		members[i] = member{ID: d.ID, key: d.Prefix + d.Name, access: d.Access, own: own, given: i}
	}
	slices.SortFunc(members, func(a, b member) int {
		if byKey := strings.Compare(a.key, b.key); byKey != 0 {
			return byKey
		}
		// Of one lock's members, a write comes first and so stands for the rest.
		return cmp.Or(strings.Compare(a.Kind, b.Kind), strings.Compare(a.Scope, b.Scope), cmp.Compare(a.access, b.access))
	})
	sorted, positions = make([]keyhold.Locker, 0, len(members)), make([]int, len(members))
	for i, m := range members {
		switch last := len(sorted) - 1; {
		case i == 0 || m.ID != members[i-1].ID:
			sorted = append(sorted, m.own)
		case m.access == engine.Permit:
			sorted[last] = addWeights(sorted[last], m.own)
		}
		positions[m.given] = len(sorted) - 1
	}
	return sorted, positions
}

// addWeights keeps the smaller number of permits, which satisfies both callers.
func addWeights(sum keyhold.Locker, more lockers.Own) keyhold.Locker {
	own, _ := lockers.Unwrap(sum)
	a, b := *own.Target().(*engine.Spec), more.Target().(*engine.Spec)
	a.Permits = min(a.Permits, b.Permits)
	return own.Retarget(a.Weighing(a.Weight + b.Weight))
}
