package engine

import (
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// replyGrace is how long a release waits for its token's calls to be answered.
// If they are, it needs no tombstone.
const replyGrace = 50 * time.Millisecond

// A release removes a token from Redis, however long that takes: its grant, its
// place, and by a tombstone whatever is still on its way.
type release struct {
	token     *Token
	keepUntil time.Time
	receipt   Reporter // nil if nobody asks, or once it has been told
	forget    uint64   // the claim to forget at the end
	giveUp    time.Time
	failures  int
	uncertain bool // an earlier attempt may have run
}

// Release lets go, and reports a [Verdict] to receipt, unless that is nil.
func (t *Token) Release(keepUntil time.Time, receipt Reporter) {
	t.client.mu.Lock()
	defer t.client.unlock()
	(&release{token: t, keepUntil: keepUntil, receipt: receipt}).start()
}

func (r *release) start() {
	t := r.token
	c := t.client
	t.ended = true
	c.releases++
	if t.taking != nil {
		t.taking.stop()
	}
	if t.sending == 0 {
		r.send()
		return
	}
	proceed := func() {
		if t.settled != nil {
			t.settled = nil
			r.send()
		}
	}
	timer := c.after(replyGrace, proceed)
	t.settled = func() {
		timer.Stop()
		proceed()
	}
}

func (r *release) order() order {
	t := r.token
	o := order{verb: verbRelease, lease: t.lease, need: t.need}
	if !r.keepUntil.IsZero() {
		o.a = millis(time.Until(r.keepUntil))
	}
	if t.doubtful || t.sending > 0 {
		o.b = millis(t.client.TTL + t.client.TTL/4)
	}
	return o
}

func (r *release) send() {
	t, o := r.token, r.order()
	if !t.placed && o.b == 0 {
		r.finish(ErrGone)
		return
	}
	t.client.send(t.call(o, t.owner, r.heard))
}

func (r *release) heard(result transport.Result) {
	t := r.token
	if o := r.order(); result.Migrating() && o.a == 0 && t.placed {
		t.client.send(t.narrow(t.call(o, t.owner, r.heardNarrow)))
		return
	}
	if err := Verdict(result); errors.Is(err, ErrUnavailable) {
		r.retry(result, err)
	} else {
		r.finish(err)
	}
}

// heardNarrow follows a release that could reach the lock but not its queue.
func (r *release) heardNarrow(result transport.Result) {
	err := Verdict(result)
	if err == nil && r.order().b == 0 {
		r.finish(nil)
		return
	}
	if !errors.Is(err, ErrUnavailable) {
		r.report(err)
	}
	r.retry(result, err)
}

func (r *release) retry(result transport.Result, err error) {
	t := r.token
	c := t.client
	now := time.Now()
	if r.failures++; r.failures == 1 {
		// By then all that the token may have left has expired.
		r.giveUp = now.Add(max(c.TTL, t.lease, t.longest, placeLife))
	}
	r.uncertain = r.uncertain || result.Unanswered
	if !result.Permanent && !c.finished() && now.Before(r.giveUp) {
		c.after(c.Transport.Backoff(r.failures), r.send)
		return
	}
	r.finish(err)
}

func (r *release) report(err error) {
	// Finding nothing is what a second run finds: a lost reply is not a lost lock.
	if r.uncertain && errors.Is(err, ErrGone) {
		err = nil
	}
	if r.receipt != nil {
		r.token.client.post(r.receipt, err)
		r.receipt = nil
	}
}

func (r *release) finish(err error) {
	r.report(err)
	c := r.token.client
	delete(c.claims, r.forget)
	c.releaseEnded()
}
