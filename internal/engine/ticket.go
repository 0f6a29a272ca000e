package engine

import (
	"container/list"
	"context"
	"fmt"
	"time"
)

// tidyWait is how long a caller that gives up waits for its place to be
// removed. On a healthy server its next call then does not meet its own ghost.
const tidyWait = 20 * time.Millisecond

// A Ticket is one caller's [Grant] on a [Spec].
type Ticket struct {
	party    *party
	terms    Terms
	listener Listener
	outcome  mailbox // of the wait, and later of the release

	waiting *list.Element // in the party; nil once the outcome is sent
	since   time.Duration // when it began to wait, if that was during an outage
	refused bool          // it has had its first answer
	overdue bool          // its deadline passed before that

	claim *claim // once granted
	fence int64
}

// Begin implements [Target].
func (s *Spec) Begin(terms Terms, try bool, l Listener) Grant {
	c := s.Client
	terms.Strict = terms.Strict || terms.Limit > 0 || terms.Lease < placeLife
	t := &Ticket{terms: terms, listener: l, outcome: make(mailbox, 1)}
	name := c.Space.Name(s.Name)
	c.mu.Lock()
	defer c.unlock()
	c.lineFor(s, name).partyFor(s, try).add(t)
	return t
}

// Await implements [Grant].
func (t *Ticket) Await(ctx context.Context, deadline time.Time) error {
	select {
	case err := <-t.outcome:
		return err
	default:
	}
	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	} else if ctx.Done() == nil {
		return <-t.outcome
	}
	for {
		select {
		case err := <-t.outcome:
			return err
		case <-ctx.Done():
			return t.cancel(ctx.Err())
		case <-expired:
			tidied := t.expire()
			_ = tidied.Wait(ctx, time.Now().Add(tidyWait)) // it goes on behind
		}
	}
}

// expire ends the wait, or has the first answer do that.
func (t *Ticket) expire() Receipt {
	p := t.party
	p.line.client.mu.Lock()
	defer p.line.client.unlock()
	if t.waiting == nil {
		return nil
	}
	if t.overdue = true; !t.refused {
		return nil
	}
	p.dismiss(t, p.obstacle())
	return p.leaveIfEmpty()
}

func (t *Ticket) cancel(err error) error {
	p := t.party
	var tidied Receipt
	p.line.client.mu.Lock()
	if t.waiting != nil {
		if down := p.line.down; down != nil {
			err = fmt.Errorf("%w, while %w", err, down.err)
		}
		p.dismiss(t, err)
		tidied = p.leaveIfEmpty()
	}
	p.line.client.unlock()
	if <-t.outcome == nil {
		tidied = t.Release(time.Time{}) // the grant raced the cancellation
	}
	_ = tidied.Wait(context.Background(), time.Now().Add(tidyWait)) // it goes on behind
	return err
}

// Fence implements [Grant].
func (t *Ticket) Fence() int64 { return t.fence }

// Owner implements [Grant].
func (t *Ticket) Owner() string { return t.claim.owner }

// Until implements [Grant].
func (t *Ticket) Until() time.Time { return t.claim.validity.Until() }

// Check implements [Grant].
func (t *Ticket) Check() error {
	k := t.claim
	if k.cause.Load() == nil {
		if k.validity.Valid() {
			return nil
		}
		k.Expire()
	}
	if cause := k.cause.Load(); cause != nil {
		return *cause
	}
	return ErrReleased
}

// Recount implements [Grant].
func (t *Ticket) Recount(count Count) Receipt {
	return t.whileHeld(func(k *claim, receipt mailbox) {
		if count.Exclusive == 0 && !k.shared {
			k.downgrade()
		}
		k.recount(count, receipt, func() { k.lose(ErrGone) })
	})
}

// Restart implements [Grant].
func (t *Ticket) Restart(terms Terms) Receipt {
	return t.whileHeld(func(k *claim, receipt mailbox) { k.restart(terms, receipt) })
}

// whileHeld calls start under the mutex, unless the hold is over.
func (t *Ticket) whileHeld(start func(*claim, mailbox)) Receipt {
	k, receipt := t.claim, make(mailbox, 1)
	k.client.mu.Lock()
	defer k.client.unlock()
	if k.holder == t && k.state == held {
		start(k, receipt)
	} else {
		receipt <- ErrGone
	}
	return receipt.Receipt()
}

// Abandon implements [Grant].
func (t *Ticket) Abandon() {
	k := t.claim
	k.client.mu.Lock()
	defer k.client.unlock()
	if k.holder == t {
		k.abandoned = true
	}
}

// Release implements [Grant].
func (t *Ticket) Release(keepUntil time.Time) Receipt {
	k := t.claim
	k.client.mu.Lock()
	defer k.client.unlock()
	switch {
	case k.state == held:
		return t.party.handOn(k, keepUntil, t.outcome)
	case k.ended:
		return nil // it was lost, and has been cleaned up
	}
	k.retire(keepUntil, t.outcome)
	return t.outcome.Receipt()
}
