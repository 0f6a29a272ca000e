package engine

import (
	"time"

	"github.com/keyhold-go/keyhold/internal/keys"
)

type lineKey struct {
	rule *Rule
	key  string
}

func (s *site) key() lineKey { return lineKey{s.rule, s.keys[0]} }

// A line is all that one client has going on one lock. It lasts as long as it
// has parties.
//
// Redis keeps one sign of life for all the places of a line. A later line has
// another id, so it cannot revive places that an earlier one left behind.
type line struct {
	site
	id      uint64
	parties int
	cohort  *party // the party that waiting tickets join, under a Cohort rule
	watch   *watch // while any ticket waits for another holder

	// suspect is the newest token at the last sign of replicas or of a fault. A
	// message about one of that age may come from a primary that has since been
	// replaced, so it is not taken at its word.
	suspect uint64

	down *outage // nil unless the last call failed
}

type outage struct {
	err   error
	since time.Time
}

func (c *Client) lineFor(s *Spec, name keys.Name) *line {
	key := lineKey{s.Rule, name.Key}
	l := c.lines[key]
	if l == nil {
		l = &line{site: s.siteOf(name), id: c.serial + 1}
		c.lines[key] = l
	}
	return l
}

// partyFor gives a try a party of its own, so that its answer comes from Redis.
func (l *line) partyFor(s *Spec, try bool) *party {
	sharing := l.rule.Cohort && !try
	if sharing && l.cohort != nil {
		return l.cohort
	}
	p := &party{line: l, spec: s, try: try}
	if l.parties++; sharing {
		l.cohort = p
	}
	return p
}

func (l *line) remove(p *party) {
	if p.dissolved {
		return
	}
	p.dissolved = true
	l.dequeue(p)
	if l.cohort == p {
		l.cohort = nil
	}
	if l.parties--; l.parties == 0 {
		l.unwatch()
		delete(l.client.lines, l.key())
	}
}

func (l *line) noteOutage(err error) {
	if l.down == nil {
		l.down = &outage{since: time.Now()}
	}
	l.down.err = err
}
