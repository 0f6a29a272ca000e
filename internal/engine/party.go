package engine

import (
	"container/list"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// A turn is how long a party may keep a lock among its own tickets.
const (
	turnPasses = 64
	turnLength = 20 * time.Millisecond
)

// Arrival stamps with a meaning of their own.
const (
	atTail  = 0
	atFront = 1
)

// A party is the tickets that one claim at a time works for, oldest first.
type party struct {
	line    *line
	spec    *Spec
	tickets list.List
	claim   *claim // nil only before its first ticket, and once it has dissolved

	stamp  int64         // its place in Redis's queue, kept when a claim is replaced
	queued *list.Element // in its line's watch
	holder string        // who was last in its way

	turnBegan time.Duration
	passes    int32
	wasted    int32 // grants in a row whose ticket had left, and whose terms suited no other
	failures  int32 // in a row

	try       bool
	dissolved bool
	missed    bool // a grant may have lapsed unheard
}

// backoff is the pause before a failed call is sent again.
func (p *party) backoff() time.Duration { return p.line.client.Transport.Backoff(int(p.failures)) }

func (p *party) first() *Ticket {
	if front := p.tickets.Front(); front != nil {
		return front.Value.(*Ticket)
	}
	return nil
}

func (p *party) add(t *Ticket) {
	t.party, t.waiting = p, p.tickets.PushBack(t)
	if p.line.down != nil {
		t.since = p.line.client.age()
	}
	switch {
	case p.line.client.closed:
		p.fail(ErrClosed)
	case p.claim == nil:
		p.newClaim(0).ask()
	default:
		t.refused = p.claim.state != asking
		p.line.attend()
	}
}

// dismiss ends the wait of t.
func (p *party) dismiss(t *Ticket, err error) {
	p.tickets.Remove(t.waiting)
	t.waiting = nil
	p.line.client.post(t.outcome, err)
}

// dismissIf ends the wait of the tickets that fate gives an error.
func (p *party) dismissIf(fate func(*Ticket) error) {
	for e := p.tickets.Front(); e != nil; {
		t := e.Value.(*Ticket)
		e = e.Next()
		if err := fate(t); err != nil {
			p.dismiss(t, err)
		}
	}
	p.leaveIfEmpty()
}

func (p *party) fail(err error) { p.dismissIf(func(*Ticket) error { return err }) }

// obstacle is why a ticket is still waiting.
func (p *party) obstacle() error {
	switch {
	case p.line.down != nil:
		return p.line.down.err
	case p.claim.state == held:
		return Busy(p.claim.owner)
	}
	return Busy(p.holder)
}

// answered tells the tickets that were waiting for a first answer. Those are
// always the newest.
func (p *party) answered() {
	for e := p.tickets.Back(); e != nil; {
		t := e.Value.(*Ticket)
		if e = e.Prev(); t.refused {
			break
		}
		if t.refused = true; t.overdue {
			p.dismiss(t, p.obstacle())
		}
	}
	p.leaveIfEmpty()
}

// leaveIfEmpty gives up a claim that no ticket wants. The receipt is nil unless
// the claim had a place.
func (p *party) leaveIfEmpty() Receipt {
	k := p.claim
	if p.tickets.Len() > 0 || k != nil && k.state == held {
		return nil
	}
	var receipt mailbox
	if k != nil {
		if k.state == queued && p.line.down == nil {
			receipt = make(mailbox, 1)
		}
		k.retire(time.Time{}, receipt)
	}
	p.claim = nil
	p.line.remove(p)
	return receipt.Receipt()
}

// carryOn replaces a claim that has ended, if any ticket is left.
func (p *party) carryOn() {
	if p.claim = nil; p.tickets.Len() > 0 {
		p.newClaim(0).ask()
	} else {
		p.leaveIfEmpty()
	}
}

// stumble handles a failed attempt, and reports whether to make another.
func (p *party) stumble(err error, r transport.Result) bool {
	p.failures += int32(r.Cost())
	if r.Permanent || p.try && p.failures >= transport.Attempts {
		p.fail(err)
		return false
	}
	if p.try {
		return true
	}
	l := p.line
	l.noteOutage(err)
	if p.failures > 1 { // one lost reply is no answer
		p.answered()
	}
	if ttl := l.client.TTL; time.Since(l.down.since) >= ttl {
		p.dismissIf(func(t *Ticket) error {
			if l.client.age()-t.since >= ttl {
				return err
			}
			return nil
		})
	}
	return p.claim != nil
}

// granted gives a claim that has just become held to the first ticket.
func (p *party) granted(k *claim, now time.Time) {
	p.failures, p.holder = 0, k.owner
	if p.stamp != atFront {
		p.turnBegan, p.passes = now.Sub(k.client.born), 0
	}
	p.line.dequeue(p)
	t := k.holder
	if t.waiting == nil {
		t = p.first()
	}
	if t.terms != k.terms {
		p.wasted++
		p.swap(k, p.nextStamp(), nil)
		return
	}
	p.give(k, t)
	if p.tickets.Len() > 0 {
		p.answered()
		p.line.attend()
	}
}

// nextStamp is where the party's next claim belongs.
func (p *party) nextStamp() int64 {
	if p.passes >= turnPasses || p.line.client.age()-p.turnBegan >= turnLength {
		return atTail
	}
	return atFront
}

func (p *party) give(k *claim, t *Ticket) {
	p.wasted = 0
	t.claim, t.fence, k.holder = k, k.fence, t
	k.fence, k.span = k.fence+1, k.span-1
	p.passes++
	p.dismiss(t, nil)
}

// handOn ends the hold on k. Within a turn the lock stays with the party: at no
// cost if the next ticket can use k as it is, or else by one call.
func (p *party) handOn(k *claim, keepUntil time.Time, outcome mailbox) Receipt {
	next := p.first()
	if next == nil || !keepUntil.IsZero() {
		k.retire(keepUntil, outcome)
		p.carryOn()
		return outcome.Receipt()
	}
	stamp := p.nextStamp()
	if stamp == atFront && k.span > 0 && next.terms == k.terms && k.passable() {
		p.give(k, next)
		return nil
	}
	p.swap(k, stamp, outcome)
	return outcome.Receipt()
}

// swap releases old and queues a new claim in one call, so that no duplicate of
// the release can free the next grant.
func (p *party) swap(old *claim, stamp int64, outcome mailbox) {
	p.stamp = stamp
	if old.doubtful || old.sending > 0 {
		old.retire(time.Time{}, outcome) // it needs a tombstone
		p.stamp = atTail
		p.carryOn()
		return
	}
	old.stop()
	old.ended = true
	c := old.client
	c.releases++
	freeing := &release{token: &old.Token, receipt: outcome, forget: old.serial}
	k := p.newClaim(1)
	k.sending++
	call := k.call(k.order(verbSwap), k.owner, func(r transport.Result) {
		if len(r.Ints) == 5 {
			freeing.finish(Verdict(transport.Result{Reply: transport.Reply{Int: r.Ints[4]}}))
		} else {
			freeing.uncertain = !r.Unsent && !r.Migrating()
			freeing.send()
			if p.claim == k && p.stamp == atFront {
				p.stamp = atTail
			}
		}
		k.asked(r)
	})
	call.Args[2] = old.owner
	c.send(call)
}

// close fails the tickets and ends the hold, which stays in Redis.
func (p *party) close() {
	if k := p.claim; k.state == held {
		k.end(ErrClosed)
		p.claim = nil
	}
	p.fail(ErrClosed)
}
