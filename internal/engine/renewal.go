package engine

import (
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// What a renewal that declares only the lock may leave undone.
const (
	renewedButExtra  = 2 // a migration has put the extra key on another node
	renewedButMarker = 3 // a marker is missing, and only a call with every key may create it
)

// Renew makes the grant last at least lease, if the token holds it.
func (t *Token) Renew(lease time.Duration, done func(error)) {
	t.client.soon(func() { t.renew(lease, done) })
}

func (t *Token) renew(lease time.Duration, done func(error)) {
	c := t.client
	if t.releasing != nil {
		c.post(ReportFunc(done), errs.ErrGone)
		return
	}
	t.longest = max(t.longest, lease)
	renew := operation{verb: "renew", lease: lease, need: t.need}
	t.sendRenewal(lease, t.lockOnly(t.call(renew, t.owner, func(r transport.Result) {
		t.forgetSent()
		if t.noteEra(r); r.Err == nil && r.Int == renewedButExtra {
			t.renewApart(renew, done)
			return
		}
		if r.Err == nil && r.Int == renewedButMarker {
			c.Transport.Send(t.call(renew, t.owner, func(transport.Result) {})) // or else the next renewal asks again
		}
		c.post(ReportFunc(done), stillHeld(r))
	})))
}

// sendRenewal lets a renewal that is still unsent answer for its repeats. Behind a backlog
// they would only lengthen it, until no hold was renewed in time.
func (t *Token) sendRenewal(lease time.Duration, call *transport.Call) {
	if l := t.watchedLease(); l != nil {
		switch left := time.Until(l.Until()); {
		case left < min(lease/2, placeLife):
			call.Priority = transport.Lapsing
		case left < lease/2:
			call.Priority = transport.Overdue
		}
	}
	earlier := t.unsent
	if !earlier.Queued() || earlier.Args != call.Args {
		t.send(call)
		return
	}
	first := earlier.Done
	earlier.Done = func(r transport.Result) {
		first(r)
		call.Done(r)
	}
	t.client.Transport.Hurry(earlier, call.Priority)
}

// renewApart renews the extra key by itself, and then the lock again, since a release
// in between may have fitted the lock's expiry to the old lease in the extra key.
func (t *Token) renewApart(renew operation, done func(error)) {
	apart := t.call(operation{verb: "apart", lease: renew.lease, need: renew.need}, t.owner, func(r transport.Result) {
		if stillHeld(r) != nil {
			t.reportHeld(done)(r)
		} else {
			t.client.Transport.Send(t.lockOnly(t.call(renew, t.owner, t.reportHeld(done))))
		}
	})
	apart.Keys = t.keys[3:]
	t.client.Transport.Send(apart)
}
