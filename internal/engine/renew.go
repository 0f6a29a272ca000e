package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/watchdog"
)

// trusted returns the part of a term that the holder may rely on.
func (k *claim) trusted(term watchdog.Term) watchdog.Term {
	if most := k.rule.SharedTrust; k.shared && most > 0 && term.Length > most {
		term.Length, term.Final = most, false
	}
	return term
}

// Renew implements [watchdog.Holder]. It does not wait for an earlier renewal,
// which may be stuck on a dead connection.
func (k *claim) Renew() {
	c := k.client
	c.mu.Lock()
	defer c.unlock()
	if k.state != held || k.abandoned {
		return
	}
	term := k.terms.Next(time.Now(), k.limit)
	c.send(k.renewal(term.Length, func(r transport.Result) {
		if k.state != held {
			return
		}
		listener := k.holder.listener
		if err := k.renewed(term, r); k.state == held {
			c.later = append(c.later, func() { listener.Renewed(err) })
		}
	}))
}

func (k *claim) renewed(term watchdog.Term, r transport.Result) error {
	err := k.checked(r)
	if err == nil && !k.client.Watchdog.Confirm(&k.validity, k.trusted(term)) {
		k.expire()
		return ErrExpired
	}
	return err
}

// checked acts on a reply that says whether the grant is still there.
func (k *claim) checked(r transport.Result) error {
	err := Verdict(r)
	switch k.trouble = err; {
	case errors.Is(err, ErrGone):
		k.lose(err)
	case err != nil:
		k.party.line.noteOutage(err)
	default:
		k.party.line.down = nil
	}
	return err
}

// check asks whether the grant is still there, for the sake of the tickets behind it.
func (k *claim) check() {
	k.client.send(k.renewal(0, func(r transport.Result) {
		if k.state == held {
			_ = k.checked(r) // it has acted on the error
		}
	}))
}

func (k *claim) restart(terms Terms, receipt mailbox) {
	c, now := k.client, time.Now()
	terms.Strict = k.terms.Strict
	k.terms, k.limit = terms, terms.End(now)
	term := terms.Next(now, k.limit)
	c.Transport.Persist(c.life, c.guarded(k.renewal(term.Length, func(r transport.Result) {
		if k.state == held {
			receipt <- k.renewed(term, r)
		} else {
			receipt <- ErrGone
		}
	})))
}

// downgrade makes the claim a reader's before Redis hears of it.
func (k *claim) downgrade() {
	k.shared, k.need = true, k.rule.SharedNeed
	now := time.Now()
	rest := watchdog.Term{Sent: now, Length: k.validity.Until().Sub(now)}
	if term := k.trusted(rest); term != rest {
		k.client.Watchdog.Start(&k.validity, k, term)
	}
}

// passable reports whether another ticket can take the claim over as it is.
func (k *claim) passable() bool {
	settled := k.counting == nil || !k.counting.busy && k.counting.latest.Exclusive == 1
	return !k.terms.Strict && !k.doubtful && !k.abandoned && settled && k.validity.Valid()
}

// Expire implements [watchdog.Holder].
func (k *claim) Expire() {
	k.client.mu.Lock()
	defer k.client.unlock()
	k.expire()
}

func (k *claim) expire() {
	if k.trouble != nil {
		k.lose(fmt.Errorf("%w, and renewal failed: %s", ErrExpired, k.trouble.Error()))
	} else {
		k.lose(ErrExpired)
	}
}

// lose tells the holder, and then clears whatever Redis still has, such as a
// renewal whose reply was lost. That waits out the holder's margin, so that the
// next holder comes no sooner than the lease alone would have let it.
func (k *claim) lose(err error) {
	if k.state != held {
		return
	}
	k.end(err)
	k.client.after(watchdog.Term{Length: k.terms.Lease}.Margin(), func() {
		if !k.client.closed {
			k.retire(time.Time{}, nil)
		}
	})
	k.party.holder = ""
	k.party.carryOn()
}

// end stops a held claim against its holder's will.
func (k *claim) end(err error) {
	k.cause.Store(&err)
	k.stop()
	listener := k.holder.listener
	k.client.later = append(k.client.later, func() { listener.Ended(err) })
}
