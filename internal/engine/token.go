package engine

import (
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// A footprint is what a token's calls may have left in Redis. Only a leave takes it back.
type footprint uint8

const (
	nothing footprint = iota
	stored            // a grant or a place
	inDoubt           // the same, and a call that went unanswered may still land
)

// A Token is one owner's calls to one lock. It knows what they may have left in
// Redis, so that its release can undo all of it.
//
// A request has a Token. A redlock drives Tokens itself, through the exported
// methods, whose callbacks run with no mutex held.
type Token struct {
	*lockKeys
	owner   string
	serial  uint64 // in the owner, if it is a request's
	need    string
	lease   time.Duration // as written in its queue entry
	longest time.Duration // the longest lease that it has asked for since

	inFlight  int16 // calls that can create a grant or a place
	footprint footprint
	wanted    bool            // it was granted after a wait, so others probably wait behind it
	checks    uint8           // that the heartbeat has under way
	position  int32           // among the watched, from 1; 0 if it is not
	era       health.Era      // that last answered for it
	unsent    *transport.Call // its latest attempt, poll or renewal, until that is answered
	counter   *counter        // once it has been re-entered
	releasing *release        // once it has been released
}

// NewToken returns a Token for an owner from [Client.NewOwner].
func (l *Lock) NewToken(owner string) *Token {
	return &Token{lockKeys: new(l.keys()), owner: owner, need: l.Need}
}

// storedToken returns the Token of a holder that was found in Redis.
func (k *lockKeys) storedToken(owner, need string) *Token {
	return &Token{lockKeys: k, owner: owner, need: need, footprint: stored}
}

// send is for a call that its release makes pointless, and withdraws if it can.
func (t *Token) send(call *transport.Call) {
	t.unsent = call
	t.client.Transport.Send(call)
}

// forgetSent keeps a hold from keeping its last call in memory.
func (t *Token) forgetSent() {
	if !t.unsent.Queued() {
		t.unsent = nil
	}
}

// landed accounts for the result of a call that can create a grant or a place.
func (t *Token) landed(r transport.Result) {
	if t.forgetSent(); r.Unanswered {
		t.footprint = inDoubt
	} else if !r.Unsent && (r.Err != nil || readAnswer(r.Reply).status != statusBusy) {
		t.footprint = max(t.footprint, stored)
	}
	if t.inFlight--; t.inFlight == 0 && t.releasing != nil {
		t.releasing.stopWaiting()
	}
}

// mayStillLand reports whether one of its calls could run after its release.
func (t *Token) mayStillLand() bool { return t.footprint == inDoubt || t.inFlight > 0 }

// canChangeHands reports whether Redis is known to have the token as one plain hold, so
// that another goroutine can take it over.
func (t *Token) canChangeHands() bool {
	return !t.mayStillLand() && (t.counter == nil || len(t.counter.waiting) == 0 && t.counter.latest.Exclusive == 1)
}

func (t *Token) live() bool {
	t.client.mu.Lock()
	defer t.client.unlock()
	return t.releasing == nil
}

// Taken is the outcome of [Token.Take].
type Taken struct {
	Err   error // nil, [errs.Busy], or a failure
	Fence int64
	Wait  time.Duration // if busy: until the lease in the way runs out
}

// Take makes one attempt without queueing. It does nothing after Release.
func (t *Token) Take(lease time.Duration, done func(Taken)) { t.take(health.Grant, lease, done) }

// Retake is Take for a lock that other servers confirm. It makes no new holder, so a
// server that grants nothing for now allows it.
func (t *Token) Retake(lease time.Duration, done func(Taken)) { t.take(health.Extend, lease, done) }

func (t *Token) take(purpose health.Purpose, lease time.Duration, done func(Taken)) {
	c := t.client
	c.mu.Lock()
	defer c.unlock()
	if t.releasing != nil {
		return
	}
	t.inFlight, t.longest = t.inFlight+1, max(t.longest, lease)
	call := t.call(operation{verb: "try", lease: lease, need: t.need}, t.owner, func(r transport.Result) {
		t.landed(r)
		t.noteEra(r)
		a := readAnswer(r.Reply)
		err := r.Cause()
		if a.status == statusBusy {
			err = errs.Busy(a.holder)
		} else if err == nil && a.status != statusGranted {
			err = errs.ErrGone
		}
		c.post(ReportFunc(func(err error) { done(Taken{err, a.fence, a.wait}) }), err)
	})
	if call.Purpose, t.unsent = purpose, call; purpose == health.Extend {
		call.Priority = transport.Renewal
	}
	c.Transport.Persist(call, t.live)
}

// Raise makes the lock's next fence exceed fence, if the token holds it.
func (t *Token) Raise(fence int64, done func(error)) {
	t.client.Transport.Persist(t.call(operation{verb: "raise", need: t.need, a: fence}, t.owner, t.reportHeld(done)), t.live)
}

func (t *Token) reportHeld(done ReportFunc) func(transport.Result) {
	return func(r transport.Result) { t.client.post(done, stillHeld(r)) }
}
