package engine

import (
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// A counter stores the number of a token's open holds. It has one call under way
// at a time, since two could cross.
type counter struct {
	latest  Count
	waiting []Reporter // whose count is not confirmed yet
	outage  retry.Outage
}

// Recount stores the count, if the token holds the lock.
func (t *Token) Recount(count Count, to Reporter) {
	t.client.locked(func() { t.recount(count, to) })
}

func (t *Token) recount(count Count, to Reporter) {
	if t.counter == nil {
		t.counter = new(counter)
	}
	t.counter.latest, t.counter.waiting = count, append(t.counter.waiting, to)
	if len(t.counter.waiting) == 1 {
		t.sendCount()
	}
}

// sendCount goes on trying for as long as the token is held, which a lease bounds.
func (t *Token) sendCount() {
	c, n, covered := t.client, t.counter, len(t.counter.waiting)
	if t.releasing != nil || c.state != open {
		t.reportCount(covered, nil) // the count no longer matters
		return
	}
	o := operation{verb: "count", need: t.need, a: int64(n.latest.Exclusive), b: int64(n.latest.Shared)}
	call := t.call(o, t.owner, func(r transport.Result) {
		if r.Unanswered {
			t.footprint = inDoubt
		}
		switch err := stillHeld(r); {
		case t.releasing != nil:
			t.reportCount(covered, nil) // the release may have overtaken it
		case errs.IsOutage(err):
			n.outage.Add(err)
			c.after(c.Retry.Pause(&n.outage), t.sendCount)
		default:
			t.reportCount(covered, err)
		}
	})
	// A downgrade lets readers in, which takes the queue.
	if o.a > 0 || n.outage.Err != nil {
		t.lockOnly(call)
	}
	c.Transport.Send(call)
}

func (t *Token) reportCount(covered int, err error) {
	n := t.counter
	for _, to := range n.waiting[:covered] {
		t.client.post(to, err)
	}
	if n.waiting, n.outage = n.waiting[covered:], (retry.Outage{}); len(n.waiting) > 0 {
		t.sendCount()
	}
}
