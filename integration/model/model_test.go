package model

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Times are in seconds. The clock moves in even steps and every lease is odd, so
// that no deadline is ever within a second of the present.
const (
	tick      = 2
	placeLife = 3
)

// The outcomes of a call. The first four are also the script's statuses.
const (
	gone = iota
	granted
	queued
	busy
	invalid
)

// A call is one message to the script. What a and b mean depends on the verb.
type call struct {
	verb, need   string
	lease        int
	a, b         int64
	owner, other string
	narrow       bool // it declares only the lock's own key
}

// A holder whose time has passed is lapsed: it is in nobody's way, but may come
// back until Redis drops it or its room is given away.
type holder struct {
	need      string
	until     int
	exclusive int64
	shared    int64
}

type waiter struct {
	owner, need string
	lease       int
	stamp       int64
}

// A model is what one lock should be.
type model struct {
	now     int
	limit   int // the stored permits, or -1
	holders map[string]*holder
	queue   []*waiter
	lines   map[string]int // when each line's places lapse
	buried  map[string]int // when each tombstone does
	told    []string       // who should have been sent a grant in this step
}

func newModel() *model {
	return &model{limit: -1, holders: map[string]*holder{}, lines: map[string]int{}, buried: map[string]int{}}
}

func lineOf(owner string) string {
	line, _, _ := strings.Cut(owner, ".")
	return line
}

// weigh returns 0 and 0 unless need is a semaphore's.
func (m *model) weigh(need string) (weight, limit int) {
	w, p, _ := strings.Cut(need, "/")
	weight, _ = strconv.Atoi(w)
	if limit, _ = strconv.Atoi(p); m.limit >= 0 {
		limit = m.limit
	}
	return weight, limit
}

func (m *model) shares(need string) bool { return need == "read" || strings.Contains(need, "/") }

func (m *model) hopeless(need string) bool {
	weight, limit := m.weigh(need)
	return limit > 0 && weight > limit
}

func (m *model) lapsed(h *holder) bool { return h.until < m.now }

// fits is the whole rule of each kind.
func (m *model) fits(need string, countLapsed bool) bool {
	weight, room := m.weigh(need)
	for _, h := range m.holders {
		if m.lapsed(h) && !countLapsed {
			continue
		}
		if !m.shares(need) || !m.shares(h.need) {
			return false
		}
		taken, _ := m.weigh(h.need)
		room -= taken
	}
	return weight <= room
}

func (m *model) enter(owner, need string, lease int) {
	h := m.holders[owner]
	if h == nil {
		h = &holder{need: need, exclusive: 1}
		if need == "read" {
			h.exclusive, h.shared = 0, 1
		}
		m.holders[owner] = h
	}
	h.until = max(h.until, m.now+lease)
}

func (m *model) grant(owner, need string, lease int) {
	if !m.fits(need, true) {
		maps.DeleteFunc(m.holders, func(_ string, h *holder) bool { return m.lapsed(h) })
	}
	m.enter(owner, need, lease)
}

// pass moves the clock on.
func (m *model) pass(seconds int) {
	m.now += seconds
	over := func(_ string, until int) bool { return until < m.now }
	maps.DeleteFunc(m.lines, over)
	maps.DeleteFunc(m.buried, over)
	maps.DeleteFunc(m.holders, func(_ string, h *holder) bool { return m.lapsed(h) && !m.shares(h.need) })
	if len(m.lines)+len(m.buried) == 0 {
		m.queue = nil
	}
}

func (m *model) alive(w *waiter) bool { return m.lines[lineOf(w.owner)] > 0 }

// advance serves the queue from its head, and reports whether caller got in.
func (m *model) advance(caller string) (entered bool) {
	for ; len(m.queue) > 0; m.queue = m.queue[1:] {
		switch w := m.queue[0]; {
		case !m.alive(w) || m.hopeless(w.need):
		case !m.fits(w.need, false):
			return entered
		case w.owner == caller:
			m.grant(w.owner, w.need, w.lease)
			entered = true
		default:
			m.grant(w.owner, w.need, min(w.lease, m.lines[lineOf(w.owner)]-m.now))
			m.told = append(m.told, w.owner)
		}
	}
	clear(m.lines)
	return entered
}

func (m *model) place(c call) *waiter {
	for _, w := range m.queue {
		if w.owner == c.owner && w.need == c.need {
			return w
		}
	}
	return nil
}

func (m *model) dequeue(w *waiter) {
	m.queue = slices.DeleteFunc(m.queue, func(other *waiter) bool { return other == w })
}

// unstamped stands for the tail, until Redis says what stamp that is.
const unstamped = math.MaxInt64

func (m *model) enqueue(c call) *waiter {
	w := &waiter{owner: c.owner, need: c.need, lease: c.lease, stamp: cmp.Or(c.a, unstamped)}
	m.queue = append(m.queue, w)
	// Redis orders equal stamps by their entries' text.
	slices.SortFunc(m.queue, func(x, y *waiter) int {
		return cmp.Or(cmp.Compare(x.stamp, y.stamp), cmp.Compare(x.lease, y.lease), cmp.Compare(x.need, y.need), cmp.Compare(x.owner, y.owner))
	})
	return w
}

// seek serves try, join and poll.
func (m *model) seek(c call) int {
	line := lineOf(c.owner)
	if c.verb != "poll" && m.buried[c.owner] > 0 {
		return gone
	}
	if c.verb == "poll" && m.lines[line] > 0 {
		m.lines[line] = m.now + placeLife
	}
	if m.holders[c.owner] != nil {
		m.enter(c.owner, c.need, c.lease)
		return granted
	}
	if m.hopeless(c.need) {
		return invalid
	}
	w := m.place(c)
	if c.verb == "join" {
		if w == nil {
			w = m.enqueue(c)
		}
		m.lines[line] = m.now + placeLife
	} else if w != nil && !m.alive(w) {
		m.dequeue(w)
		w = nil
	}
	switch entered := m.advance(c.owner); {
	case entered:
		return granted
	case w != nil:
		return queued
	case c.verb == "poll":
		return gone
	case len(m.queue) > 0 || !m.fits(c.need, false):
		return busy
	}
	m.grant(c.owner, c.need, c.lease)
	return granted
}

func (m *model) release(c call) {
	found := m.holders[c.owner] != nil
	delete(m.holders, c.owner)
	if found && c.a > 0 {
		m.enter(strings.Replace(c.owner, ":", ":kept-", 1), c.need, int(c.a/1000))
	}
	m.dequeue(m.place(c))
	if c.b > 0 {
		m.buried[c.owner] = m.now + int(c.b/1000)
	}
	m.advance("")
}

func (m *model) recount(h *holder, exclusive, shared int64) {
	if exclusive > 0 && h.need == "read" {
		return // it was sent before the downgrade
	}
	h.exclusive, h.shared = exclusive, shared
	if exclusive == 0 && h.need == "write" {
		h.need = "read"
		m.advance("")
	}
}

func (m *model) resize(c call) int {
	if m.buried[c.owner] > 0 {
		return gone
	}
	m.limit = int(c.a)
	m.queue = slices.DeleteFunc(m.queue, func(w *waiter) bool { return m.alive(w) && m.hopeless(w.need) })
	m.advance("")
	return granted
}

// apply returns the outcome that c should have.
func (m *model) apply(c call) int {
	h := m.holders[c.owner]
	switch c.verb {
	case "try", "join", "poll":
		return m.seek(c)
	case "swap":
		if m.holders[c.other] == nil {
			c.a = 0 // only the holder may keep the lock for its own client
		}
		delete(m.holders, c.other)
		if m.buried[c.owner] > 0 {
			m.advance("")
		}
		c.verb = "join"
		return m.seek(c)
	case "resize":
		return m.resize(c)
	case "release":
		m.release(c)
	case "renew":
		if h != nil && c.lease > 0 {
			m.enter(c.owner, c.need, c.lease)
		}
	case "count":
		if h != nil {
			m.recount(h, c.a, c.b)
		}
	}
	if h == nil {
		return gone
	}
	return granted
}
