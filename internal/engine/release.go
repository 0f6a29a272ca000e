package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// replyWait is how long a release waits for its token's calls to be answered.
// If they are, it needs no tombstone.
func (c *Client) replyWait() time.Duration {
	return min(max(c.Transport.Latency(), 50*time.Millisecond), time.Second)
}

// A release removes a token from Redis, however long that takes: its grant, its
// place, and by a tombstone whatever is still on its way.
type release struct {
	token      *Token
	keepUntil  time.Time
	to         Reporter     // Done once it has been told
	waiting    *alarm.Timer // for the token's calls to be answered
	outage     *retry.Outage
	mayHaveRun bool // an earlier attempt went unanswered
}

// Release lets go, at keepUntil if that is still to come. It reports nil, ErrGone if
// the token did not hold the lock, or why it has given up. A second call does nothing.
func (t *Token) Release(keepUntil time.Time, to Reporter) {
	t.client.locked(func() { t.release(keepUntil, to) })
}

func (t *Token) release(keepUntil time.Time, to Reporter) {
	if t.releasing != nil {
		t.client.post(to, nil)
	} else if r := t.beginRelease(keepUntil, to); t.inFlight > 0 {
		r.waiting = t.client.after(t.client.replyWait(), r.stopWaiting)
	} else {
		r.send()
	}
}

// beginRelease sends nothing, but from now on Close waits for the release.
func (t *Token) beginRelease(keepUntil time.Time, to Reporter) *release {
	t.unwatch()
	t.client.unfinished++
	t.client.calls.Add(1)
	t.releasing = &release{token: t, keepUntil: keepUntil, to: to}
	t.client.Transport.Withdraw(t.unsent)
	return t.releasing
}

func (r *release) stopWaiting() {
	if r.waiting != nil {
		r.token.client.clock.Stop(r.waiting)
		r.waiting = nil
		r.send()
	}
}

func (r *release) operation() operation {
	t := r.token
	o := operation{verb: "release", lease: t.lease, need: t.need}
	if !r.keepUntil.IsZero() {
		o.a = millis(time.Until(r.keepUntil))
	}
	if t.mayStillLand() {
		o.b = millis(max(t.client.TTL, time.Second) / 4 * 5) // however short the TTL, a call may take a second
	}
	return o
}

func (r *release) send() {
	if t := r.token; t.footprint == nothing && t.inFlight == 0 {
		r.finish(errs.ErrGone)
	} else {
		call := t.call(r.operation(), t.owner, r.answered)
		if t.wanted {
			call.Priority = transport.Handover
		}
		t.client.Transport.Send(call)
	}
}

// ranInSwap takes the result of a swap, and sends the release by itself if that failed.
func (r *release) ranInSwap(result transport.Result) bool {
	if len(result.Ints) < 5 {
		r.mayHaveRun = !result.Unsent && !result.Migrating()
		r.send()
		return false
	}
	r.finish(stillHeld(transport.Result{Ran: true, Reply: transport.Reply{Int: result.Ints[4]}}))
	return true
}

func (r *release) answered(result transport.Result) {
	t := r.token
	if o := r.operation(); result.Migrating() && o.a == 0 && t.footprint != nothing {
		t.client.Transport.Send(t.lockOnly(t.call(o, t.owner, r.answeredWithoutQueue)))
	} else if err := stillHeld(result); errors.Is(err, errs.ErrUnavailable) {
		r.retry(result, err)
	} else {
		r.finish(err)
	}
}

// answeredWithoutQueue follows a release that a migration let reach the lock but not
// its queue. A place or a tombstone has to wait for the migration to end.
func (r *release) answeredWithoutQueue(result transport.Result) {
	switch err := stillHeld(result); {
	case err == nil && !r.token.mayStillLand():
		r.finish(nil)
	case errors.Is(err, errs.ErrUnavailable):
		r.retry(result, err)
	default:
		r.report(err)
		r.retry(result, ErrUnconfirmed)
	}
}

func (r *release) retry(result transport.Result, err error) {
	t, c := r.token, r.token.client
	r.outage, r.mayHaveRun = cmp.Or(r.outage, new(retry.Outage)), r.mayHaveRun || result.Unanswered
	// After this long, all that the token may have left has expired.
	policy := c.Retry.For(max(c.TTL, t.lease, t.longest, placeLife))
	// A call that is still being dialled may get through where this one could not.
	if again := policy.Again(r.outage, err) || t.inFlight > 0; again && c.state != closed {
		c.after(policy.Pause(r.outage), r.send)
	} else {
		r.finish(err)
	}
}

func (r *release) report(err error) {
	// Finding nothing is what a second run finds: a lost reply is not a lost lock.
	if r.mayHaveRun && errors.Is(err, errs.ErrGone) {
		err = nil
	}
	r.token.client.post(r.to, err)
	r.to = Done
}

func (r *release) finish(err error) {
	r.report(err)
	delete(r.token.client.requests, r.token.serial)
	r.token.client.Leave()
	r.token.client.finishOne()
}
