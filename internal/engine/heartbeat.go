package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// This file is how a holder hears, within [health.Pause], that its server has been
// replaced or has evicted keys. Each hold keeps the era that last confirmed it. Once a
// second each server is asked for its era, and the holds of an earlier one are checked.

const (
	tickEvery = 250 * time.Millisecond
	// A server is asked at every fourth tick, and at every tick after a failure. An answer
	// that takes two ticks longer than the last counts as a failure.
	ticksPerBeat, ticksToAnswer = 4, 2
	// These bound what is under way to a server that hangs, and for one hold.
	maxHurriedBeats, maxChecks = 4, 2
	// checkWindow bounds the checks under way to a server that evicts. They come each second,
	// and renewals and releases must not queue behind them all.
	checkWindow = 512
)

var errUnvouched = fmt.Errorf("%w: a replica lacks it, and the cluster no longer vouches for its primary", errs.ErrLost)

type heartbeat struct {
	watched []watched
	pulses  map[health.Era]*pulse // by server
	timer   *alarm.Timer          // nil while nothing is watched
	ticks   uint64
}

// watched is a token that holds its lock.
type watched struct {
	token *Token
	lease *lease.Lease // that rests on it, alone or among a redlock's
}

// A pulse is the heartbeats to one server.
type pulse struct {
	sent, took uint64 // in ticks: when it was last asked, and how long its last answer took
	unanswered bool   // the latest
	inFlight   int
	hurried    bool
	swept      bool // since it last answered

	unchecked []watched // that wait for room in the checkWindow
	checking  int
	checkedAt uint64 // the tick at which holds were last checked on a successor
}

// suspect follows a call that met a broken or silent connection. After a failover every
// pooled one may be dead, and a beat finds only one.
func (c *Client) suspect(p *pulse, key string) {
	if p.hurried = true; !p.swept {
		p.swept = true
		c.Transport.Sweep(key)
	}
}

// Watch checks the lease whenever the token's server may have lost it, until Release.
func (t *Token) Watch(l *lease.Lease) {
	t.client.locked(func() { t.watch(l) })
}

func (t *Token) watch(l *lease.Lease) {
	c, h := t.client, &t.client.heartbeat
	if t.releasing != nil || c.state != open {
		return
	}
	h.watched = append(h.watched, watched{t, l})
	if t.position = int32(len(h.watched)); h.timer == nil {
		h.timer = c.after(tickEvery, c.tick)
	}
}

// watchedLease returns nil unless the token is watched.
func (t *Token) watchedLease() *lease.Lease {
	if t.position == 0 {
		return nil
	}
	return t.client.heartbeat.watched[t.position-1].lease
}

func (t *Token) unwatch() {
	if t.position == 0 {
		return
	}
	h := &t.client.heartbeat
	last := len(h.watched) - 1
	h.watched[last].token.position = t.position
	h.watched[t.position-1], h.watched[last] = h.watched[last], watched{}
	h.watched, t.position = h.watched[:last], 0
}

// noteEra follows a call that has shown whether the token holds its lock.
func (t *Token) noteEra(r transport.Result) {
	if r.Err == nil && r.Era != (health.Era{}) {
		t.era = r.Era
	}
}

func (c *Client) tick() {
	h, now := &c.heartbeat, time.Now()
	for _, w := range slices.Backward(h.watched) {
		switch {
		case w.lease.Over() || c.state != open:
			w.token.unwatch() // a redlock that another client's Close has ended releases nothing
		case c.Transport.Health.Unvouched(w.token.era, now):
			c.post(ReportFunc(w.lease.End), errUnvouched)
		}
	}
	if len(h.watched) == 0 {
		*h = heartbeat{}
		return
	}
	h.ticks++
	c.visitPulses(func(p *pulse, server health.Era, key string) {
		waited := h.ticks - p.sent
		if p.unanswered && waited >= p.took+ticksToAnswer {
			c.suspect(p, key)
		}
		if waited >= ticksPerBeat || p.hurried && p.inFlight < maxHurriedBeats {
			c.beat(p, server, key)
		}
	})
	h.timer = c.after(tickEvery, c.tick)
}

// visitPulses visits each server that has confirmed a hold, with the key of one.
func (c *Client) visitPulses(visit func(p *pulse, server health.Era, key string)) {
	h := &c.heartbeat
	before := h.pulses
	h.pulses = make(map[health.Era]*pulse, len(before))
	for i, w := range h.watched {
		server := w.token.era.Server()
		if i > 0 && server == h.watched[i-1].token.era.Server() || h.pulses[server] != nil {
			continue
		}
		p := before[server]
		if p == nil {
			p = &pulse{sent: h.ticks - 1} // its hold was confirmed since the last tick
		}
		h.pulses[server] = p
		visit(p, server, w.token.keys[0])
	}
}

// serverReplaced follows any call that has met a new server.
func (c *Client) serverReplaced() {
	c.locked(func() {
		if c.state == open {
			c.visitPulses(c.beat)
		}
	})
}

// beat goes by key and not by address, so that it follows the lock to a successor.
func (c *Client) beat(p *pulse, server health.Era, key string) {
	sent := c.heartbeat.ticks
	p.sent, p.unanswered, p.inFlight = sent, true, p.inFlight+1
	c.Transport.Heartbeat(key, func(r transport.Result) {
		if p.inFlight--; sent == p.sent {
			p.unanswered = false
		}
		p.hurried = r.Err != nil
		switch {
		case c.state != open:
		case r.Unanswered:
			c.suspect(p, key)
		case r.Err != nil:
		case r.Era.Server() == server:
			p.swept, p.took = false, min(c.heartbeat.ticks-sent, ticksPerBeat)
			if len(p.unchecked)+p.checking == 0 {
				p.unchecked = c.outdated(server, r.Era)
				c.checkNext(p)
			}
		default:
			c.checkOnSuccessor(p, c.outdated(server, r.Era))
		}
	})
}

// outdated returns the holds of a server that may be gone in the present era.
func (c *Client) outdated(server, present health.Era) (holds []watched) {
	for _, w := range c.heartbeat.watched {
		if w.token.era.Server() == server && present.Outdates(w.token.era) {
			holds = append(holds, w)
		}
	}
	return holds
}

// checkOnSuccessor checks all holds at once, and a second time those whose check may be
// stuck on a dead connection. They stay with the old server's pulse until they are answered.
func (c *Client) checkOnSuccessor(p *pulse, holds []watched) {
	stuck := c.heartbeat.ticks-p.checkedAt >= ticksToAnswer
	for _, w := range holds {
		if p.hurried = true; w.token.checks == 0 || stuck && w.token.checks < maxChecks {
			p.checkedAt = c.heartbeat.ticks
			c.check(w, p)
		}
	}
}

func (c *Client) checkNext(p *pulse) {
	for len(p.unchecked) > 0 && p.checking < checkWindow {
		if w := p.unchecked[0]; w.token.position != 0 {
			c.check(w, p)
		}
		p.unchecked = p.unchecked[1:]
	}
}

func (c *Client) check(w watched, p *pulse) {
	w.token.checks, p.checking = w.token.checks+1, p.checking+1
	checked := func(err error) {
		if w.token.checks, p.checking = w.token.checks-1, p.checking-1; c.state != open {
			return
		}
		if errors.Is(err, errs.ErrUnavailable) && !errors.Is(err, health.ErrUnacknowledged) {
			c.suspect(p, w.token.keys[0])
		}
		c.checkNext(p)
	}
	c.post(ReportFunc(func(error) {
		w.lease.Check(func(err error) { c.soon(func() { checked(err) }) })
	}), nil)
}
