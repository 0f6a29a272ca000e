package engine

import (
	"context"
	"time"

	"github.com/keyhold-go/keyhold/watchdog"
)

// A Target is a lock that package keyhold can put a Hold on.
type Target interface {
	Describe() Description
	// Clients returns the clients whose Close ends a grant.
	Clients() []*Client
	// Begin starts an attempt and returns at once. Unless the attempt is a try,
	// it waits its turn and rides out outages. The caller must call Await.
	Begin(terms Terms, try bool, l Listener) Grant
}

// An ID is equal for Targets that re-enter one another.
type ID struct{ Scope, Kind, Name string }

// A Description is what can be said of a Target without I/O.
type Description struct {
	ID
	Access Access
	Marked bool   // its holder's field ends in WriterMark
	Prefix string // of its key
	TTL    time.Duration
	Err    error // why the Target cannot be used
}

// A Grant is an attempt, and once Await has returned nil, the lock that it got.
type Grant interface {
	// Await waits for the outcome. The deadline, unless zero, ends the wait with
	// ErrBusy but not before a first answer. After an error nothing is left behind.
	Await(ctx context.Context, deadline time.Time) error
	Fence() int64
	// Owner is the token, without a WriterMark.
	Owner() string
	// Check reads the clock, and returns why the grant has ended, if it has.
	Check() error
	// Until is when the grant ends unless it is renewed.
	Until() time.Time
	// Recount stores the number of open holds.
	Recount(Count) Receipt
	// Restart confirms the grant with Redis, and starts terms afresh. Their
	// lease must be no shorter than the present one.
	Restart(Terms) Receipt
	// Abandon stops renewal and leaves the lock to its lease, or to Release.
	Abandon()
	// Release lets go, at keepUntil if that is still to come. It is called once,
	// and goes on trying after its receipt's reader has given up.
	Release(keepUntil time.Time) Receipt
}

// A Listener hears of a grant. It is called with no mutex held, and must not block.
type Listener interface {
	// Renewed reports a renewal, or why it failed.
	Renewed(err error)
	// Ended reports a loss, or that the client was closed.
	Ended(err error)
}

// A Receipt delivers one outcome. A nil Receipt stands for immediate success.
type Receipt <-chan error

// Wait returns the outcome, or ctx's error, or ErrUnavailable at the deadline.
func (r Receipt) Wait(ctx context.Context, deadline time.Time) error {
	if r == nil {
		return nil
	}
	select {
	case err := <-r:
		return err
	default:
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case err := <-r:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return errUnconfirmed
	}
}

// A Reporter takes one outcome. It may be called under the client's mutex, so it
// must neither block nor call back.
type Reporter interface{ Report(error) }

// A mailbox is the sending side of a Receipt. It has room, or is nil if nobody asks.
type mailbox chan error

func (m mailbox) Receipt() Receipt { return (chan error)(m) }

func (m mailbox) Report(err error) {
	if m != nil {
		m <- err
	}
}

// A Count is the number of open holds on a grant, by their access.
type Count struct{ Exclusive, Shared int }

// Terms say how long a grant lasts.
type Terms struct {
	// Lease is what Redis is asked for at a time.
	Lease time.Duration
	// Limit, if set, ends renewal this long after the grant.
	Limit time.Duration
	// Strict keeps the grant from being inherited or passed on without a call to Redis.
	Strict bool
}

// End returns when a grant that was asked for at start reaches its Limit, or
// zero if it has none.
func (t Terms) End(start time.Time) time.Time {
	if t.Limit == 0 {
		return time.Time{}
	}
	return start.Add(t.Limit)
}

// Next returns the term to ask for at now, for a grant that ends at end.
func (t Terms) Next(now, end time.Time) watchdog.Term {
	if left := end.Sub(now); !end.IsZero() && left <= t.Lease {
		return watchdog.Term{Sent: now, Length: max(left, time.Millisecond), Final: true}
	}
	return watchdog.Term{Sent: now, Length: t.Lease}
}
