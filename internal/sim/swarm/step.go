package swarm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold"
)

// A step is one call to take a lock, and what the worker does under it.
type step struct {
	members []member
	multi   bool
	method  method

	// A duration of 0 leaves its option out.
	wait, deadline, cancel  time.Duration
	lease, maxHold, minHold time.Duration

	work      time.Duration
	nested    []*step // each made with the hold's context, in a goroutine of its own
	downgrade bool
}

type method string

const (
	lockMethod method = "Lock"
	tryMethod  method = "TryLock"
	doMethod   method = "Do"
	// runMethod takes a fairlock as a candidate in an election, for one term.
	runMethod method = "Run"
)

// A member is one lock of a step.
type member struct {
	lock    *lock
	mode    mode
	weight  int
	spare   bool // it is taken through the process's second client
	wrapped bool // a multi-lock gets it inside a user's type
}

const shortestLease = 10 * time.Millisecond

func (p *plan) drawStep(d dice) *step {
	s := p.drawOptions(d)
	s.multi = d.chance(p.mix.multi)
	if !s.multi {
		s.members = []member{p.drawMember(d, pick(d, p.locks...))}
	} else {
		for _, l := range some(d, len(p.locks), p.locks) {
			m := p.drawMember(d, l)
			m.spare = l.kind != redlockKind && d.chance(0.3)
			s.members = append(s.members, m)
		}
	}
	if d.chance(p.mix.linger) {
		// Under one long hold, waiters and faults can come and go.
		s.work = d.between(2*p.pace, 8*p.pace)
		if s.lease > 0 {
			s.lease = max(s.lease, 2*s.work)
		}
	}
	if !s.multi && s.members[0].mode == fairlockMode && d.chance(p.mix.lead) {
		s = &step{method: runMethod, members: s.members, deadline: s.deadline, cancel: s.cancel, work: s.work}
	}
	if d.chance(p.mix.reenter) {
		p.drawNested(d, s)
	}
	s.downgrade = !s.multi && s.method != doMethod && s.members[0].mode == writeMode && d.chance(p.mix.downgrade)
	return s
}

func (p *plan) drawMember(d dice, l *lock) member {
	m := member{lock: l, mode: pick(d, l.modes...), weight: 1}
	if l.kind == semaphoreKind && d.chance(p.mix.weight) {
		m.weight = 1 + d.IntN(permits)
	}
	return m
}

// drawNested re-enters only locks that outer has, so workers cannot deadlock.
func (p *plan) drawNested(d dice, outer *step) {
	reentrant := slices.DeleteFunc(slices.Clone(outer.members), func(m member) bool { return m.mode == permitMode })
	if len(reentrant) == 0 {
		return
	}
	for range pick(d, 1, 1, 2) {
		s := p.drawOptions(d)
		s.members, s.work = some(d, len(reentrant), reentrant), s.work/2
		s.multi = len(s.members) > 1
		if !s.multi && s.members[0].lock.kind == rwKind {
			s.members[0].mode = pick(d, readMode, readMode, writeMode)
		}
		if d.chance(0.2) {
			p.drawNested(d, s)
		}
		outer.nested = append(outer.nested, s)
	}
}

// drawWrappers wraps some members of the step, and of those nested in it.
func (p *plan) drawWrappers(d dice, s *step) {
	for i := range s.members {
		s.members[i].wrapped = s.multi && d.chance(p.mix.wrap)
	}
	for _, nested := range s.nested {
		p.drawWrappers(d, nested)
	}
}

func (p *plan) drawOptions(d dice) *step {
	s := &step{method: lockMethod, work: p.drawPause(d)}
	if d.chance(p.mix.try) {
		s.method = tryMethod
	} else if d.chance(p.mix.do) {
		s.method = doMethod
	}
	patience := func(chance float64) time.Duration {
		if !d.chance(chance) {
			return 0
		}
		return pick(d, d.between(p.pace/20, 2*p.pace), d.between(100*time.Microsecond, 2*time.Second))
	}
	s.wait, s.deadline, s.cancel = patience(p.mix.wait), patience(p.mix.deadline), patience(p.mix.cancel)
	limit := pick(d, d.between(shortestLease, 100*time.Millisecond), d.between(shortestLease, 5*time.Second), d.between(time.Second, time.Minute))
	if d.chance(p.mix.lease) {
		s.lease = limit
	} else if d.chance(p.mix.maxHold) {
		s.maxHold = limit
	}
	if d.chance(p.mix.minHold) {
		s.minHold = p.drawPause(d)
	}
	return s
}

func (p *plan) drawPause(d dice) time.Duration {
	return pick(d, d.between(p.pace/1000, p.pace), d.between(p.pace/4, p.pace))
}

// limit is the step's Lease or MaxHold, or 0.
func (s *step) limit() time.Duration { return max(s.lease, s.maxHold) }

// oneAttempt reports whether the call waits for nobody.
func (s *step) oneAttempt() bool { return s.method == tryMethod && s.wait == 0 }

func (s *step) options() (opts []keyhold.Option) {
	add := func(option func(time.Duration) keyhold.Option, d time.Duration) {
		if d > 0 {
			opts = append(opts, option(d))
		}
	}
	add(keyhold.Wait, s.wait)
	add(keyhold.Lease, s.lease)
	add(keyhold.MaxHold, s.maxHold)
	add(keyhold.MinHold, s.minHold)
	return opts
}

func (s *step) String() string {
	var words []string
	for _, m := range s.members {
		word := m.String()
		if m.wrapped && s.multi {
			word = "wrapped " + word
		}
		words = append(words, word)
	}
	if s.multi {
		words = []string{"multilock(" + strings.Join(words, ", ") + ")"}
	}
	add := func(name string, d time.Duration) {
		if d > 0 {
			words = append(words, fmt.Sprintf("%s(%v)", name, d.Round(time.Microsecond)))
		}
	}
	add("Wait", s.wait)
	add("Lease", s.lease)
	add("MaxHold", s.maxHold)
	add("MinHold", s.minHold)
	add("deadline", s.deadline)
	add("cancel", s.cancel)
	return string(s.method) + " " + strings.Join(words, " ")
}

func (m member) String() string {
	if m.weight > 1 {
		return fmt.Sprintf("%s %q of weight %d", m.mode, m.lock.name, m.weight)
	}
	return fmt.Sprintf("%s %q", m.mode, m.lock.name)
}

// excludes reports whether the two can never be held together. Permits are
// judged by their sum instead.
func (m member) excludes(other member) bool {
	return m.lock == other.lock && m.mode != permitMode && (m.mode != readMode || other.mode != readMode)
}
