package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/lease"
)

// A Target is what package keyhold can put a Hold on: a [Lock], a redlock or a multi-lock.
type Target interface {
	Describe() *Description
	// Clients returns the clients whose Close ends a grant.
	Clients() []*Client
	// Begin starts an attempt and returns at once. The caller must call Await.
	Begin(o Options, holder lease.Holder) Grant
}

// An ID is equal for Targets that re-enter one another.
type ID struct{ Scope, Kind, Name string }

// Access is how a hold stands to the others of its lock.
type Access uint8

// The kinds of access.
const (
	Exclusive Access = iota
	Shared
	Separate // it never re-enters, so each hold is a grant of its own
)

// A Description is what can be said of a Target without I/O.
type Description struct {
	ID
	Access Access
	Key    string // by which a multi-lock orders its members
	TTL    time.Duration
	Err    error // why the Target cannot be used
}

// Describe implements [Target].
func (d *Description) Describe() *Description { return d }

// A Grant is an attempt, and once Await has returned nil, the lock that it got.
type Grant interface {
	// Await waits for the outcome. The deadline, unless zero, ends the wait with
	// ErrBusy but not before a first answer. After an error nothing is left behind.
	Await(ctx context.Context, deadline time.Time) error
	Fence() int64
	// Owner is the token, without a writer's suffix.
	Owner() string
	Lease() *lease.Lease
	// Recount stores the number of open holds, and reports nil, ErrGone or a refusal.
	Recount(Count, Reporter)
	// Release lets go, at keepUntil if that is still to come. It goes on trying
	// after the reader of its receipt has given up.
	Release(keepUntil time.Time) Receipt
}

// A Count is the number of open holds on a grant, by their access.
type Count struct{ Exclusive, Shared int }

// Options are those of one call to Lock.
type Options struct {
	Try                     bool      // one attempt, with no place in a queue
	Deadline                time.Time // of the wait; zero if there is none
	ContextDeadline         time.Time // zero if there is none
	Lease, MaxHold, MinHold time.Duration

	// Member says that a multi-lock makes the call, and reports it to the observer.
	Member bool
	// MemberLimit is set if that multi-lock has a Lease, MaxHold or MinHold. These
	// start only when all members are taken, so until then it just caps the TTL.
	MemberLimit time.Duration
}

// Limit is how long the hold may last, or 0.
func (o Options) Limit() time.Duration { return max(o.Lease, o.MaxHold) }

// Due returns the earlier of the two deadlines, or zero if there is none.
func (o Options) Due() time.Time { return earlier(o.Deadline, o.ContextDeadline) }

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// shortestQueueing is how long a first attempt may wait to be sent, however short its Wait.
const shortestQueueing = time.Second

// expires returns the [transport.Call.Expires] of the first attempt.
func (o Options) expires() time.Duration {
	if !o.Deadline.IsZero() && time.Until(o.Deadline) < shortestQueueing {
		o.Deadline = time.Now().Add(shortestQueueing)
	}
	return expiry(o.Due())
}

func expiry(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return 0
	}
	return alarm.At(deadline)
}

// Overdue reports whether the call may wait no longer.
func (o Options) Overdue() bool {
	return o.Try || !o.Deadline.IsZero() && !time.Now().Before(o.Deadline)
}

// UntilDeadline returns a child of ctx that also ends at the deadline, if there is one.
func (o Options) UntilDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, cmp.Or(o.Deadline, time.Now().Add(lease.Forever)))
}

// Settings returns the lease that the options ask for, on a client with that TTL.
func (o Options) Settings(ttl time.Duration) lease.Settings {
	s := lease.Settings{Length: cmp.Or(o.Lease, min(ttl, cmp.Or(o.MaxHold, ttl), cmp.Or(o.MemberLimit, ttl))), Limit: o.Limit()}
	// A grant that comes by message lasts as long as the place did, and one that is
	// passed on began for someone else. Neither will do where the exact time matters.
	s.Confirm = s.Limit > 0 || o.MinHold > 0 || o.MemberLimit > 0 || s.Length < placeLife
	return s
}
