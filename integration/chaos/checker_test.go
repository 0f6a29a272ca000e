//go:build linux

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// A breach is a sort of violation.
type breach string

const (
	doubleHold   breach = "double hold"
	fallingFence breach = "falling fence"
	undecided    breach = "history too hard to check"
	lostUpdate   breach = "lost update"
	noProgress   breach = "no progress"
	stuck        breach = "stuck lock"
	leftover     breach = "key left behind"
	misbehaviour breach = "misbehaviour"
)

type violation struct {
	breach breach
	lock   lock // if it is about one
	detail string
}

func (v violation) String() string { return fmt.Sprintf("%s [%s]: %s", v.breach, v.lock, v.detail) }

// admits is each kind's rule: whether c may join those who are in.
var admits = map[kind]func(in []tenant, c claim) bool{
	rlockKind:    alone,
	fairlockKind: alone,
	redlockKind:  alone,
	rwlockKind: func(in []tenant, c claim) bool {
		return alone(in, c) || c.Read && !slices.ContainsFunc(in, func(t tenant) bool { return !t.Read })
	},
	semaphoreKind: func(in []tenant, c claim) bool {
		taken := c.Weight
		for _, t := range in {
			taken += t.Weight
		}
		return taken <= permits
	},
}

func alone(in []tenant, _ claim) bool { return len(in) == 0 }

// A tenant is one span's claim on one lock.
type tenant struct {
	claim
	span *span
}

type verb int

const (
	enter verb = iota
	downgrade
	leave
)

type step struct {
	verb verb
	tenant
}

// A room is the state of a lock's model.
type room struct {
	in    []tenant // by ID
	fence int64
}

func (r room) with(t tenant) room {
	r.in = append(slices.Clone(r.in), t)
	slices.SortFunc(r.in, func(a, b tenant) int { return cmp.Compare(a.span.ID, b.span.ID) })
	r.fence = t.Fence
	return r
}

// without also reports whether id was in.
func (r room) without(id string) (room, bool) {
	before := len(r.in)
	r.in = slices.DeleteFunc(slices.Clone(r.in), func(t tenant) bool { return t.span.ID == id })
	return r, len(r.in) < before
}

func model(k kind, fences bool) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return room{} },
		Step: func(state, input, _ any) (bool, any) {
			r, s := state.(room), input.(step)
			switch s.verb {
			case enter:
				rises := s.Fence > r.fence && s.Fence < 1<<53
				return admits[k](r.in, s.claim) && (rises || !fences), r.with(s.tenant)
			case downgrade:
				r, was := r.without(s.span.Continues)
				return was && (s.Fence == r.fence || !fences), r.with(s.tenant)
			}
			r, was := r.without(s.span.ID)
			return was, r
		},
		Equal: func(a, b any) bool {
			x, y := a.(room), b.(room)
			return x.fence == y.fence && slices.Equal(x.in, y.in)
		},
	}
}

// operations lets each tenant leave at the last instant that it is known to have
// been in. Its fence was drawn at some time during Lock. For exclusion alone the
// latest entry is the most forgiving, and leaves less to search.
func operations(tenants []tenant, fences bool) (ops []porcupine.Operation) {
	add := func(v verb, t tenant, from, to instant) {
		ops = append(ops, porcupine.Operation{Input: step{v, t}, Call: int64(from), Return: int64(to)})
	}
	continued := map[string]bool{}
	for _, t := range tenants {
		continued[t.span.Continues] = true
	}
	for _, t := range tenants {
		switch s := t.span; {
		case s.Continues != "":
			add(downgrade, t, s.Called, s.From)
		case fences:
			add(enter, t, s.Called, s.From)
		default:
			add(enter, t, s.From, s.From)
		}
		if !continued[t.span.ID] {
			add(leave, t, t.span.To, t.span.To)
		}
	}
	return ops
}

const searchLimit = time.Minute

// checkSpans returns the first violation on each lock.
func checkSpans(spans []*span) (found []violation) {
	tenants := map[lock][]tenant{}
	for _, s := range spans {
		for _, c := range s.Claims {
			tenants[c.Lock] = append(tenants[c.Lock], tenant{c, s})
		}
	}
	for _, l := range slices.Sorted(maps.Keys(tenants)) {
		for _, b := range []breach{doubleHold, fallingFence} {
			m, ops := model(l.kind(), b == fallingFence), operations(tenants[l], b == fallingFence)
			result := porcupine.CheckOperationsTimeout(m, ops, searchLimit)
			if result == porcupine.Ok {
				continue
			}
			if result == porcupine.Illegal {
				found = append(found, violation{b, l, explain(m, ops)})
			} else {
				found = append(found, violation{undecided, l, fmt.Sprint(len(ops), " operations")})
			}
			break
		}
	}
	return found
}

// explain names the step that no order has room for, and what came before it.
func explain(m porcupine.Model, ops []porcupine.Operation) string {
	_, info := porcupine.CheckOperationsVerbose(m, ops, searchLimit)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	state, rest, last := m.Init(), slices.Clone(ops), "nobody"
	for _, i := range longest {
		_, state = m.Step(state, ops[i].Input, nil)
		if s := ops[i].Input.(step); s.verb != leave {
			last = s.span.String()
		}
		rest[i].Input = nil
	}
	rest = slices.DeleteFunc(rest, func(op porcupine.Operation) bool { return op.Input == nil })
	culprit := slices.MinFunc(rest, func(a, b porcupine.Operation) int { return cmp.Compare(a.Return, b.Return) })
	lines := []string{"cannot let in " + culprit.Input.(step).span.String(), "the last to enter was " + last}
	for _, t := range state.(room).in {
		lines = append(lines, "still in is "+t.span.String())
	}
	return strings.Join(lines, "\n\t")
}

// checkProgress wants a grant of every kind between from and to.
func checkProgress(spans []*span, from, to instant) (found []violation) {
	for _, k := range kinds {
		if !slices.ContainsFunc(spans, func(s *span) bool { return s.Kind == k && from <= s.From && s.From <= to }) {
			found = append(found, violation{noProgress, "", fmt.Sprintf("no %s was granted from %v to %v", k, from, to)})
		}
	}
	return found
}
