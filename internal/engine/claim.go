package engine

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/watchdog"
)

type state uint8

const (
	asking state = iota
	queued
	held
	over
)

// A claim is one token's way from asking for a lock to holding it. This file
// has the way in, and renew.go the rest.
type claim struct {
	Token
	party  *party
	serial uint64
	terms  Terms
	state  state

	polling  bool    // a poll is under way
	retrying bool    // a poll has failed, and its timer is set
	told     bool    // a message has announced its grant
	early    *notice // a message that overtook the reply to its request

	validity    watchdog.Lease
	limit       time.Time // when renewal ends; zero if never
	fence, span int64     // the next fence, and how many are left
	holder      *Ticket   // until it is held, the ticket whose terms it asks on
	shared      bool
	abandoned   bool
	trouble     error                 // why the last renewal failed
	cause       atomic.Pointer[error] // why it ended while held; read without the mutex
}

// newClaim makes the party's claim, on the terms of its first ticket. If the
// first keeps leaving before its grant comes, the last has the best chance.
// A caller that is leaving counts as a waiter, since it may well come back.
func (p *party) newClaim(leaving int) *claim {
	l, sponsor := p.line, p.first()
	if p.wasted > 1 {
		sponsor = p.tickets.Back().Value.(*Ticket)
	}
	terms := sponsor.terms
	k := &claim{
		Token: Token{site: &l.site, need: p.spec.Need, lease: terms.Lease},
		party: p, holder: sponsor, terms: terms, shared: p.spec.Access == Shared,
	}
	if p.tickets.Len()+leaving > 1 && !terms.Strict {
		k.need = needTurn
	}
	k.owner, k.serial = l.client.mint(l.id)
	l.client.claims[k.serial], p.claim = k, k
	return k
}

func (k *claim) order(verb string) order {
	return order{verb: verb, lease: k.lease, need: k.need, a: k.party.stamp}
}

// ask sends the request. Sent again, it finds what it did the first time.
func (k *claim) ask() {
	if k.state != asking {
		return
	}
	verb := verbJoin
	if k.party.try {
		verb = verbTry
	}
	k.sending++
	k.client.send(k.call(k.order(verb), k.owner, k.asked))
}

func (k *claim) asked(r transport.Result) {
	k.sent(r)
	if k.state == asking && k.learn(r) {
		k.client.after(k.party.backoff(), k.ask)
	}
}

// poll keeps the line's places alive, and confirms a grant if there is one. It
// never creates a place.
func (k *claim) poll() {
	k.polling = true
	k.client.send(k.call(k.order(verbPoll), k.owner, func(r transport.Result) {
		if k.polling = false; k.state != queued {
			return
		}
		p := k.party
		behind, a := p.queued.Next(), readAnswer(r.Reply)
		if k.learn(r) && !k.retrying {
			k.retrying = true
			k.client.after(p.backoff(), func() {
				if k.retrying = false; k.state == queued {
					k.poll()
				}
			})
		}
		if k.state != queued && !k.told {
			// What happened to this one unannounced may have happened to those behind it.
			p.line.pollFrom(behind, 2)
			if r.Err != nil && errors.Is(Cause(r.Err), ErrInvalid) {
				p.line.pollIn(deafPoll) // for the next heaviest
			}
			if a.earlier {
				k.client.suspectInbox()
			}
		}
	}))
}

// learn acts on the result of a request or a poll. It reports whether that
// failed and is to be sent again.
func (k *claim) learn(r transport.Result) (again bool) {
	p, a := k.party, readAnswer(r.Reply)
	if r.Err != nil || r.Replicated {
		p.line.suspect = k.client.serial
	}
	if r.Err != nil && (a.status == statusGranted || !errors.Is(r.Err, transport.ErrUnacknowledged)) {
		return p.stumble(Cause(r.Err), r)
	}
	if a.status == statusGranted {
		k.limit = k.terms.End(r.Sent)
		term := k.trusted(k.terms.Next(r.Sent, k.limit))
		now := time.Now()
		if !now.Before(term.Until()) {
			return p.stumble(errLate, r)
		}
		p.line.down = nil
		k.hold(term, a.fence, a.span, now)
		return false
	}
	p.line.down, p.failures = nil, 0
	switch a.status {
	case statusQueued:
		k.state, p.holder = queued, a.holder
		p.line.enqueue(p, a, r)
		if early := k.early; early != nil {
			k.early = nil
			k.notify(*early)
		}
		if p.claim == k && k.state == queued {
			p.answered()
		}
	case statusBusy:
		p.fail(Busy(a.holder))
	default:
		// A token is good for one grant, and this one may have had it.
		p.missed = true
		k.retire(time.Time{}, nil)
		p.carryOn()
	}
	return false
}

// An inherited grant lasts no longer than the place did.
const (
	// minInherited is the validity below which a grant is confirmed first.
	minInherited = time.Second
	// stretchAfter is when a hold that is still open gets its real lease.
	stretchAfter = 100 * time.Millisecond
)

// notify acts on a message about the claim.
func (k *claim) notify(n notice) {
	l := k.party.line
	switch {
	case k.state == asking:
		if k.early == nil || n.granted {
			k.early = &n
		}
	case k.state != queued:
	case !n.granted && n.wait > 0:
		l.pollIn(n.wait + time.Millisecond)
	case !n.granted:
		k.poll()
	default:
		k.told = true
		term, now := l.inherited(n.expiryMs), time.Now()
		undoable := k.serial <= l.suspect || n.replicated && k.client.Acks != 0
		if k.terms.Strict || undoable || term.Until().Sub(now) < minInherited {
			k.poll()
			return
		}
		k.hold(term, n.fence, n.span, now)
		k.client.Watchdog.RenewIn(&k.validity, stretchAfter)
	}
}

func (k *claim) hold(term watchdog.Term, fence, span int64, now time.Time) {
	k.state, k.fence, k.span = held, fence, span
	k.client.Watchdog.Start(&k.validity, k, term)
	k.party.granted(k, now)
}

// stop ends the claim in this process.
func (k *claim) stop() {
	if k.state == held {
		k.client.Watchdog.Stop(&k.validity)
	}
	k.state = over
}

// retire ends the claim in Redis too.
func (k *claim) retire(keepUntil time.Time, receipt mailbox) {
	k.stop()
	if !k.ended {
		(&release{token: &k.Token, keepUntil: keepUntil, receipt: receipt, forget: k.serial}).start()
	}
}
