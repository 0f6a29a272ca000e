package model

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"
)

// A step is one thing that a client, the network or the clock does. Its numbers
// choose among whatever there is to choose from when it is played.
type step struct {
	Action     string
	Who, X, Y  int
	StuckOnWay bool // the call arrives only if a later step repeats it
	Grouped    bool // the call arrives in one script with the next
}

func steps(actions []string) *rapid.Generator[[]step] {
	// rapid favours the ends of a range, and so draws a wide one to be folded.
	number := rapid.Map(rapid.Uint32(), func(n uint32) int { return int(n * 2654435761 >> 16) })
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{
			Action: actions[number.Draw(t, "action")%len(actions)],
			Who:    number.Draw(t, "who"), X: number.Draw(t, "x"), Y: number.Draw(t, "y"),
			StuckOnWay: number.Draw(t, "stuck")%8 == 7, Grouped: number.Draw(t, "grouped")%2 == 1,
		}
	}), 70, 100)
}

func pick[T any](n int, from ...T) T { return from[n%len(from)] }

// A token is one attempt by a client.
type token struct {
	owner, need string
	lease       int
	stamp       int64
}

// clients makes the calls that real clients could: nothing for a token after its
// release, and no write after a downgrade. The network may repeat any of them.
type clients struct {
	needs  []string
	open   []*token
	minted int
	sent   []call
}

func (cs *clients) mint(s step) *token {
	cs.minted++
	k := &token{
		owner: fmt.Sprintf("%s:%d.%d@test", clientID, s.Who%3+1, cs.minted),
		need:  pick(s.X, cs.needs...), lease: pick(s.Y, 5, 1, 9),
	}
	cs.open = append(cs.open, k)
	return k
}

func (cs *clients) retire(k *token) {
	cs.open = slices.DeleteFunc(cs.open, func(other *token) bool { return other == k })
}

func (k *token) call(verb string, a, b int64) call {
	return call{verb: verb, need: k.need, lease: k.lease, a: a, b: b, owner: k.owner}
}

// choose mostly picks a token that the model knows, since the others do little.
func (cs *clients) choose(s step, m *model) *token {
	known := slices.DeleteFunc(slices.Clone(cs.open), func(k *token) bool {
		asWaiter := s.Action == "poll" || s.Action == "cancel" || s.Action == "requeue"
		return m.holders[k.owner] == nil && (!asWaiter || m.place(k.call("", 0, 0)) == nil)
	})
	if len(known) > 0 && s.Who%5 > 0 {
		return pick(s.Who/5, known...)
	}
	return pick(s.Who/5, cs.open...)
}

// next returns the call that reaches Redis in this step, if one does.
func (cs *clients) next(s step, m *model, fence int64) (call, bool) {
	if s.Action == "repeat" && len(cs.sent) > 0 {
		// An old call of a present holder has the most to spoil.
		old := slices.DeleteFunc(slices.Clone(cs.sent), func(c call) bool { return m.holders[c.owner] == nil })
		if len(old) == 0 || s.Who%2 == 0 {
			old = cs.sent
		}
		return old[len(old)-1-s.X%min(len(old), pick(s.Y, 4, 12, 100))], true
	}
	c := cs.compose(s, m, fence)
	cs.sent = append(cs.sent, c)
	return c, !s.StuckOnWay
}

func (cs *clients) compose(s step, m *model, fence int64) call {
	switch {
	case s.Action == "try":
		return cs.mint(s).call("try", 0, 0)
	case s.Action == "resize":
		return cs.mint(s).call("resize", pick[int64](s.Y, -1, 0, 1, 2, 5), 0)
	case s.Action == "join" || len(cs.open) == 0:
		return cs.mint(s).call("join", 0, 0)
	}
	k := cs.choose(s, m)
	switch s.Action {
	case "poll":
		return k.call("poll", 0, 0)
	case "renew":
		c := k.call("renew", 0, 0)
		c.lease, c.narrow = pick(s.X, k.lease, k.lease, 1, 0), s.Y%2 == 1
		return c
	case "raise":
		return k.call("raise", fence+60e6, 0) // from a server whose clock is a minute ahead
	case "count":
		if k.need == "write" && s.Y%2 == 0 {
			cs.sent = append(cs.sent, k.count(s)) // which the downgrade overtakes
			k.need = "read"
		}
		return k.count(s)
	case "requeue":
		return cs.mint(s).call("join", k.stamp, 0)
	case "swap":
		cs.retire(k)
		c := cs.mint(s).call("swap", int64(s.Y/3%2), 0)
		c.other = k.owner
		return c
	case "cancel":
		cs.retire(k)
		return k.call("release", 0, pick[int64](s.X, 7000, 0))
	}
	cs.retire(k)
	return k.call("release", pick[int64](s.X, 0, 0, 0, 3000), pick[int64](s.Y, 0, 0, 7000))
}

func (k *token) count(s step) call {
	n := int64(s.X%3 + 1)
	switch k.need {
	case "read":
		return k.call("count", 0, n)
	case "write":
		return k.call("count", n, int64(s.Y/3%3))
	}
	return k.call("count", n, 0)
}

// heard gives a token the stamp with which it was queued.
func (cs *clients) heard(c call, stamp int64) {
	for _, k := range cs.open {
		if k.owner == c.owner {
			k.stamp = stamp
		}
	}
}
