package engine

import "time"

type lineKey struct {
	rule *Rule
	name string
}

// A line is all that one client has going on one lock. It lasts as long as it
// has parties.
//
// Redis keeps one sign of life for all the places of a line. A later line has
// another id, so it cannot revive places that an earlier one left behind.
type line struct {
	site
	key     lineKey
	id      uint64
	parties int
	cohort  *party // the party that waiting tickets join, under a Cohort rule
	watch   *watch // while any ticket waits for another holder

	down      error // why the last call failed; nil if it did not
	downSince time.Time
}

func (c *Client) lineFor(s *Spec) *line {
	key := lineKey{s.Rule, s.Name}
	l := c.lines[key]
	if l == nil {
		l = &line{site: s.site(), key: key, id: c.serial + 1}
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
		delete(l.client.lines, l.key)
	}
}

func (l *line) noteOutage(err error) {
	if l.down == nil {
		l.downSince = time.Now()
	}
	l.down = err
}
