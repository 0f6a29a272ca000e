package engine

import (
	"errors"
	"math"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/internal/states"
	"github.com/keyhold-go/keyhold/internal/transport"
)

type requestState uint8

const (
	asking     requestState = iota // its first call has no answer yet
	queued                         // it has a place in Redis's queue
	confirming                     // a message has announced its grant, and a poll must confirm that
	held
	ended
)

var requestTransitions = states.Table[requestState]{
	asking:     {queued, held, ended},
	queued:     {confirming, held, ended},
	confirming: {held, ended},
	held:       {ended},
	ended:      {},
}

// A request is one token's way from asking for a lock to holding it. A token is
// good for one grant, so whoever has to ask again does so with a new request.
type request struct {
	token     Token
	lease     lease.Lease
	settings  *lease.Settings // that it asked for
	lock      *lockState
	waiter    *waiter // whom it asks for, and later the holder
	state     requestState
	polling   bool  // a poll is under way
	resending bool  // a timer is set to send its call again
	left      bool  // it has sent a leave for its waiter
	missed    bool  // the grant of the request before it may have lapsed unheard
	period    uint8 // the seconds between polls that its latest call allowed for
	fences    int16 // once held: how many are left
	fence     int64 // and the next

	// These stay zero on a free lock.
	place  place
	early  *message      // that overtook the answer to its first call
	outage *retry.Outage // of its own calls
}

// init makes r the request of w.
func (r *request) init(w *waiter) *request {
	l, c := w.lock, w.lock.client
	r.lock, r.settings = l, &w.settings
	r.token = Token{lockKeys: &l.lockKeys, owner: c.newOwner(l.series), need: w.asked.Need, lease: w.settings.Length}
	r.token.serial, c.requests[c.serial] = c.serial, r
	r.lease.Init(&c.Watchdog, r, w.settings)
	r.serve(w)
	if l.requests++; l.rule.PassesLocally && !w.try {
		l.sharedRequest = r
	}
	if r.firstLocal() != nil {
		r.askForTurn()
	}
	return r
}

func (r *request) serve(w *waiter) { r.waiter, r.left, w.request = w, false, r }

// askForTurn reserves the fences that passing the lock on locally will need.
func (r *request) askForTurn() {
	if !r.settings.Confirm {
		r.token.need = rules.NeedTurn
	}
}

func (r *request) inQueue() bool { return r.state == queued || r.state == confirming }

// call asks for a place that outlasts the pause before its next poll. Each call that
// is waiting to be sent may turn into one more lock to poll.
func (r *request) call(verb string, priority transport.Priority, done func(transport.Result)) *transport.Call {
	t := &r.token
	o, every := operation{verb: verb, lease: t.lease, need: t.need, a: r.place.stamp}, t.client.pace.Every(t.client.Transport.Backlog())
	if r.period = uint8(min(every/poll.Every, math.MaxUint8)); r.period > 1 {
		o.b = millis(time.Duration(r.period) * placeLife)
	}
	if busy := r.lock.contention; busy != nil {
		busy.poller.Within(every) // the call sets the life of all the lock's places, whatever its reply
	}
	call := t.call(o, t.owner, done)
	call.Priority = priority
	return call
}

// ask sends the first call, which takes the lock if it is free and else joins the
// queue. Sent again, it finds what it did the first time.
func (r *request) ask(priority transport.Priority, expires time.Duration) {
	verb := "join"
	if r.waiter.try {
		verb = "try"
	}
	call := r.call(verb, priority, r.asked)
	call.Expires = expires
	r.token.inFlight++
	r.token.send(call)
}

func (r *request) asked(result transport.Result) {
	switch r.token.landed(result); {
	case r.state != asking || r.token.releasing != nil:
	case result.Unsent && errors.Is(result.Err, errs.ErrOverloaded):
		r.onExpired(result.Cause())
	default:
		r.onAnswer(result)
	}
}

// onAnswer acts on the result of the first call or of a poll.
func (r *request) onAnswer(result transport.Result) {
	c, a := r.token.client, readAnswer(result.Reply)
	if result.Err != nil || result.Revocable {
		c.confirmUpTo = c.serial
	}
	// Only a grant needs a healthy server to count.
	if r.token.noteEra(result); result.Err != nil && (a.status == statusGranted || !result.Ran) {
		r.onFailure(result.Cause())
		return
	}
	late := r.settings.TooLate(result.Sent)
	if late && r.waiter.try && a.status == statusGranted {
		r.onFailure(errs.ErrLate)
		return
	}
	r.recovered(late, result.Err == nil)
	switch {
	case a.status == statusBusy:
		r.dismissAll(errs.Busy(a.holder))
	case a.status == statusQueued:
		r.onQueued(a, result.Sent)
	case a.status == statusLeft:
		r.onLeft(a.holder)
	case a.status == statusGranted && !late:
		r.hold(a.fence, a.fences, result.Sent, r.settings.Length)
	case late && r.waiter.settings == *r.settings:
		r.stepBack()
	default:
		r.rejoin(true)
	}
}

// onQueued starts the wait for a message, and the polls that keep the place alive.
func (r *request) onQueued(a answer, sent time.Time) {
	requestTransitions.Move(&r.state, queued)
	r.lock.notePlace(r, a, sent)
	if early := r.early; early != nil {
		r.early = nil
		r.lock.noteMessage()
		r.onMessage(*early)
	}
	if r.answerWaiters(); r.state == queued && r.waiter.leaving && r.firstLocal() == nil {
		r.leave()
	}
}

// A grant that comes by message lasts only as long as the place would have, so
// that one to a dead waiter lapses by itself.
const (
	// shortestTrusted is the time left below which such a grant is confirmed first.
	shortestTrusted = time.Second
	// renewHandedOver is when a hold that is still open gets its full lease.
	renewHandedOver = 10 * time.Millisecond
	// longestBacklog is the most unsent calls with which that renewal is sure to be in time.
	longestBacklog = 1024
)

// onMessage acts on what another client's release has published.
func (r *request) onMessage(m message) {
	c := r.token.client
	switch {
	case r.state == asking && (r.early == nil || m.granted):
		r.early = &m
	case !r.inQueue():
	case !m.granted && m.wait > 0:
		r.lock.contention.poller.Within(m.wait + time.Millisecond)
	case !m.granted:
		r.poll(transport.Handover)
	default:
		sent, length := r.lock.contention.handedOver(m.expiryMs)
		// A new subscription may be to a new server, which only a call can tell.
		revocable := r.token.serial <= c.confirmUpTo || m.replicated && c.Acks != 0 || sent.Before(c.inbox.changed)
		hardToRenew := time.Until(sent.Add(length)) < shortestTrusted+2*c.Transport.Latency() || c.Transport.Backlog() > longestBacklog
		if r.settings.Confirm || revocable || hardToRenew {
			requestTransitions.Move(&r.state, confirming)
			r.poll(transport.Handover)
			return
		}
		r.hold(m.fence, m.fences, sent, length)
		r.lease.RenewIn(renewHandedOver)
	}
}

// hold starts the lease and wakes the waiter. Redis granted it for length, at some
// time after sent.
func (r *request) hold(fence, fences int64, sent time.Time, length time.Duration) {
	requestTransitions.Move(&r.state, held)
	r.fence, r.fences = fence, int16(fences)
	r.token.wanted = r.place.stamp != atTail
	if busy := r.lock.contention; busy != nil {
		busy.movedAt = alarm.Now()
	}
	r.startTurn()
	r.lock.leaveQueue(r)
	if r.waiter.settings != *r.settings {
		r.askAgainFor(r.waiter) // the waiter that it asked for has left
		return
	}
	_ = r.lease.Start(r.waiter.holder, sent, length) // nothing ends a lease before its request is held
	r.token.watch(&r.lease)
	r.wake(r.waiter)
	r.answerWaiters()
}

// wake ends the wait of w with the lock, and the next of its fences.
func (r *request) wake(w *waiter) {
	r.serve(w)
	w.fence = r.fence
	r.fence, r.fences = r.fence+1, r.fences-1
	r.countHold()
	w.finish(nil)
}

// rejoin follows a place or a grant that has lapsed, or a place that was left. The token
// may have had its one grant, so a new one takes over its rank.
func (r *request) rejoin(lapsed bool) {
	kept := r.place
	r.place.element = nil
	r.token.release(time.Time{}, Done)
	next := r.end(r.waiter)
	if next.place, next.missed = kept, lapsed; kept.element != nil {
		kept.element.Value = next
	}
	if lapsed {
		next.ask(transport.Background, 0) // a stall may have done the same to all the client's places
	} else {
		next.ask(transport.Passing, 0)
	}
}

// end is the last that this process does with r, but for the release of its token.
// If w is not nil, it returns a new request for w, which the caller sends.
func (r *request) end(w *waiter) (next *request) {
	requestTransitions.Move(&r.state, ended)
	r.lease.Release()
	r.token.unwatch()
	if w != nil {
		next = new(request).init(w)
		next.place.holder = r.token.owner
	}
	r.lock.requestEnded(r)
	return next
}

// Renew implements [lease.Store].
func (r *request) Renew(length time.Duration, done func(error)) { r.token.Renew(length, done) }

// Ended implements [lease.Store]. After a loss it clears whatever Redis still has,
// such as a renewal whose reply was lost.
func (r *request) Ended(error) {
	c := r.token.client
	c.locked(func() {
		if r.state == held {
			r.endForNext()
		}
	})
	c.Later(r.lease.Margin(), func() { r.token.Release(time.Time{}, Done) })
}
