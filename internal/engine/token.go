package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// A Token is one owner's dealings with one lock. It knows what its calls may
// have left in Redis, so that its release can undo all of it.
//
// A claim is built on a Token. A lock that spans servers drives Tokens itself,
// through the exported methods, whose callbacks run with no mutex held.
type Token struct {
	*site
	owner string
	need  string
	lease time.Duration // as written in its queue entry
	// longest is the longest lease that it has asked for.
	longest time.Duration

	sending  int32 // calls under way that can create a grant or a place
	doubtful bool  // such a call went unanswered, and may still land
	placed   bool  // Redis may have a grant or a place for it
	ended    bool

	counting *counting
	settled  func() // runs when sending falls to 0
	taking   *taking
}

// taking ends with the token, so that Take makes no attempt after its release.
type taking struct {
	ctx  context.Context
	stop context.CancelFunc
}

// NewToken returns a Token for an owner from [Client.Mint].
func (s *Spec) NewToken(owner string) *Token {
	at := s.site()
	return &Token{site: &at, owner: owner, need: s.Need}
}

// sent accounts for the result of a call that can create a grant or a place.
func (t *Token) sent(r transport.Result) {
	t.sending--
	t.doubtful = t.doubtful || r.Unanswered
	if !r.Unsent && (r.Err != nil || readAnswer(r.Reply).status != statusBusy) {
		t.placed = true
	}
	if t.sending == 0 && t.settled != nil {
		t.settled()
	}
}

// Taken is the outcome of [Token.Take].
type Taken struct {
	Err       error // nil, [Busy], or a failure
	Fence     int64
	Wait      time.Duration // if busy: until the lease in the way runs out
	Permanent bool          // the failure is
}

// Take makes one attempt without queueing. It may be repeated until Release.
func (t *Token) Take(lease time.Duration, done func(Taken)) {
	c := t.client
	c.mu.Lock()
	defer c.unlock()
	if t.ended {
		return
	}
	if t.taking == nil {
		t.taking = new(taking)
		t.taking.ctx, t.taking.stop = context.WithCancel(context.Background())
	}
	t.sending, t.longest = t.sending+1, max(t.longest, lease)
	c.Transport.Persist(t.taking.ctx, t.call(order{verb: verbTry, lease: lease, need: t.need}, t.owner, func(r transport.Result) {
		c.mu.Lock()
		t.sent(r)
		c.unlock()
		switch a := readAnswer(r.Reply); {
		case a.status == statusBusy:
			done(Taken{Err: Busy(a.holder), Wait: a.wait})
		case r.Err != nil:
			done(Taken{Err: Cause(r.Err), Permanent: r.Permanent})
		case a.status == statusGranted:
			done(Taken{Fence: a.fence})
		default:
			done(Taken{Err: ErrGone})
		}
	}))
}

// Raise makes the lock's next fence exceed fence. It hands done a [Verdict].
func (t *Token) Raise(fence int64, done func(error)) {
	call := t.call(order{verb: verbRaise, need: t.need, a: fence}, t.owner, func(r transport.Result) { done(Verdict(r)) })
	t.client.Transport.Persist(t.client.life, call)
}

// Renew makes the grant last at least lease. It hands done a [Verdict].
func (t *Token) Renew(lease time.Duration, done func(error)) {
	t.client.mu.Lock()
	defer t.client.unlock()
	t.client.Transport.Send(t.renewal(lease, func(r transport.Result) { done(Verdict(r)) }))
}

// renewal with a lease of 0 only asks whether the grant is there.
func (t *Token) renewal(lease time.Duration, done func(transport.Result)) *transport.Call {
	t.longest = max(t.longest, lease)
	o := order{verb: verbRenew, lease: lease, need: t.need}
	var call *transport.Call
	follow := func(next *transport.Call) {
		next.Guard = call.Guard
		t.client.Transport.Send(next)
	}
	call = t.call(o, t.owner, func(r transport.Result) {
		if r.Err == nil && r.Int == renewedButMarker {
			follow(t.call(o, t.owner, func(transport.Result) {})) // else the next renewal asks again
		}
		if r.Err != nil || r.Int != renewedButExtra {
			done(r)
			return
		}
		// The lock comes last again, since a release in between may have fitted
		// its expiry to the lease as it stood in the extra key.
		rest := t.call(order{verb: verbApart, lease: lease, need: o.need}, t.owner, func(r transport.Result) {
			if Verdict(r) != nil {
				done(r)
				return
			}
			follow(t.narrow(t.call(o, t.owner, done)))
		})
		rest.Keys = t.keys[3:]
		follow(rest)
	})
	return t.narrow(call)
}

// Recount stores the count, and reports a [Verdict].
func (t *Token) Recount(count Count, receipt Reporter) {
	t.client.mu.Lock()
	defer t.client.unlock()
	t.recount(count, receipt, func() {})
}

// counting sends one count at a time, since two could cross.
type counting struct {
	latest   Count
	receipts []Reporter // whose count is not yet confirmed
	busy     bool
	failures int
	gone     func()
}

func (t *Token) recount(count Count, receipt Reporter, gone func()) {
	if t.counting == nil {
		t.counting = &counting{gone: gone}
	}
	n := t.counting
	n.latest, n.receipts = count, append(n.receipts, receipt)
	if !n.busy {
		t.sendCount()
	}
}

func (t *Token) sendCount() {
	c, n := t.client, t.counting
	if t.ended || c.closed {
		n.settle(len(n.receipts), nil) // the count no longer matters
		return
	}
	n.busy = true
	covered := len(n.receipts)
	o := order{verb: verbCount, need: t.need, a: int64(n.latest.Exclusive), b: int64(n.latest.Shared)}
	call := t.call(o, t.owner, func(r transport.Result) {
		t.doubtful = t.doubtful || r.Unanswered
		err := Verdict(r)
		if errors.Is(err, ErrUnavailable) && !r.Permanent {
			n.failures++
			c.after(c.Transport.Backoff(n.failures), t.sendCount)
			return
		}
		if t.ended {
			err = nil // the release may have overtaken it
		} else if errors.Is(err, ErrGone) {
			n.gone()
		}
		n.failures = 0
		if n.settle(covered, err); len(n.receipts) > 0 {
			t.sendCount()
		}
	})
	// A downgrade lets readers in, which takes the queue.
	if o.a > 0 || n.failures > 0 {
		t.narrow(call)
	}
	c.send(call)
}

func (n *counting) settle(receipts int, err error) {
	for _, receipt := range n.receipts[:receipts] {
		receipt.Report(err)
	}
	n.receipts, n.busy = n.receipts[receipts:], false
}
