package keyhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/bridge/seal"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lease"
)

// bridge is this package's end of internal/bridge, by which the lock packages reach it.
type bridge struct{}

type bridgeDoor = seal.Door[bridge]

var _ bridge = seal.Open(Client{}.bridgeDoor)

// noClient stands in for nil, so that a bad argument surfaces from the first call.
var noClient Client

// Engine returns the engine of c, or nil if c did not come from New.
func (bridge) Engine(c *Client) *engine.Client { return cmp.Or(c, &noClient).engine }

// NewLocker returns a Locker for target that reports to c, which may be nil. If users
// get it inside another value, that is face; otherwise face is nil.
//
// If a grant of target has a method Parts() []*Hold, it is lost with any of those holds,
// and its context re-enters them.
func (bridge) NewLocker(c *Client, target engine.Target, face Locker) Locker {
	l := &locker{Description: target.Describe(), client: cmp.Or(c, &noClient), target: target}
	l.face = cmp.Or[Locker](face, l)
	return l
}

// Admin returns the Admin of a lock.
func (bridge) Admin(lock *engine.Lock) Admin { return admin{lock} }

// Evict removes those holders of a lock, and returns how many Redis still had.
func (bridge) Evict(ctx context.Context, lock *engine.Lock, holders []Holder) (int, error) {
	return admin{lock}.evict(ctx, holders)
}

// Fail returns nil for nil, and otherwise err as an [Error].
func (bridge) Fail(op, name string, err error) error { return failure(op, name, err) }

// Downgrade turns write into a hold of read, which is from NewLocker.
func (bridge) Downgrade(read Locker, write *Hold) (*Hold, error) {
	return read.(*locker).downgrade(write)
}

// Lose ends h with ErrLost, and frees its lock.
func (b bridge) Lose(h *Hold) (err error) {
	for part := range h.eachPart {
		err = errors.Join(err, b.Lose(part))
	}
	h.shared.lease.End(fmt.Errorf("%w: a test took it away", ErrLost))
	return errors.Join(err, h.shared.grant.Release(time.Time{}).Wait(context.Background(), time.Now().Add(engine.Patience)))
}

// A probe records which locker a call to Held arrives at. Identify puts it in the context.
type probe struct {
	reached *locker
	calls   int
}

type probeKey struct{}

// Identify finds the lock behind l, by seeing where a call to its Held arrives. The
// target is nil if that is at no one lock. Own is what NewLocker returned, and is nil
// if l is a user's wrapper, whose methods must not be bypassed.
func (bridge) Identify(l Locker) (target engine.Target, c *Client, own Locker) {
	defer func() { _ = recover() }() // a fake may have no Held but that of a nil Locker
	p := new(probe)
	if l.Held(context.WithValue(context.Background(), probeKey{}, p)); p.calls != 1 {
		return nil, nil, nil
	}
	if p.reached.face == l {
		own = p.reached
	}
	return p.reached.target, p.reached.client, own
}

// MemberOptions returns the options with which a multi-lock that was given o takes a member.
func (bridge) MemberOptions(o engine.Options) []Option {
	member := Option{optionMember, max(o.Limit(), o.MemberLimit)}
	if member.d == 0 && o.MinHold > 0 {
		member.d = lease.Forever
	}
	switch {
	case o.Try:
		return []Option{member, Wait(0)}
	case o.Deadline.IsZero():
		return []Option{member}
	}
	return []Option{member, Wait(max(time.Until(o.Deadline), 0))}
}

// LockAll makes one attempt at each of these Lockers from NewLocker, and sends all the
// requests and counts before it waits for any. It hands each outcome to took, in order.
func (bridge) LockAll(ctx context.Context, own []Locker, opts []Option, took func(int, *Hold, error)) {
	o, _ := parseOptions(false, opts) // they are from MemberOptions
	begun := make([]attempt, len(own))
	for i, l := range own {
		// If either step fails, acquire takes it again and reports the error.
		a := &begun[i]
		if a.hold, _ = l.(*locker).begin(ctx, o); a.hold != nil && a.hold.outer != nil {
			a.count, _ = a.hold.enterOuter(ctx, o)
		}
	}
	for i, l := range own {
		h, err := l.(*locker).acquire(ctx, o, begun[i])
		took(i, h, err)
	}
}

// Reenters reports whether a call on target with ctx would not contend, since ctx holds it.
func (bridge) Reenters(ctx context.Context, target engine.Target) bool {
	outer, err := (&locker{Description: target.Describe()}).toReenter(FromContext(ctx))
	return outer != nil || err != nil
}

// Confirm asks Redis whether it still has h, and starts the Lease or MaxHold of o from now.
func (b bridge) Confirm(h *Hold, o engine.Options) engine.Receipt {
	if h.shared.parts != nil { // a multi-lock inside a wrapper
		var receipts engine.Receipts
		for part := range h.eachPart {
			receipts = append(receipts, b.Confirm(part, o))
		}
		return receipts
	}
	if h.Err() != nil || h.outer != nil { // a re-entry has the grant of the hold outside it
		h.startLimit(o)
		return engine.Done
	}
	outcome := engine.NewOutcome()
	h.shared.lease.Restart(o.Settings(h.lock.TTL), outcome.Report)
	return outcome
}

// Release is Unlock without the wait.
func (bridge) Release(h *Hold) engine.Receipt {
	if h.outer == nil && h.whole.Load() == nil {
		h.shared.mu.Lock()
		h.shared.keepUntil = nil // no work was done under it, so a wrapper's MinHold has nothing to cover
		h.shared.mu.Unlock()
	}
	return h.release()
}

// HeldByOneOf reports whether err is ErrBusy because of one of these holds.
func (bridge) HeldByOneOf(err error, holds []*Hold) bool { return heldByOneOf(err, holds) }
