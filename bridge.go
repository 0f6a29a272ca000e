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

// bridge is this package's end of internal/bridge, which documents its methods.
type bridge struct{}

type bridgeDoor = seal.Door[bridge]

var _ bridge = seal.Open(Client{}.bridgeDoor)

// noClient stands in for nil, so that a bad argument surfaces from the first call.
var noClient Client

func (bridge) Engine(c *Client) *engine.Client { return cmp.Or(c, &noClient).engine }

func (bridge) NewLocker(c *Client, target engine.Target, face Locker) Locker {
	l := &locker{Description: target.Describe(), client: cmp.Or(c, &noClient), target: target, face: face}
	if face == nil {
		l.face = l
	}
	return l
}

func (bridge) Admin(lock *engine.Lock) Admin { return admin{lock} }

func (bridge) Fail(op, name string, err error) error { return failure(op, name, err) }

func (bridge) Downgrade(read Locker, write *Hold) (*Hold, error) {
	return read.(*locker).downgrade(write)
}

func (b bridge) Lose(h *Hold) (err error) {
	for _, part := range h.Parts() {
		if part != nil {
			err = errors.Join(err, b.Lose(part))
		}
	}
	h.shared.lease.End(fmt.Errorf("%w: a test took it away", ErrLost))
	return errors.Join(err, h.shared.grant.Release(time.Time{}).Wait(context.Background(), time.Now().Add(engine.Patience)))
}

// A probe is the context with which Identify calls Held.
type probe struct {
	context.Context
	reached *locker
	calls   int
}

type probeKey struct{}

func (p *probe) Value(key any) any {
	if key == (probeKey{}) {
		return p
	}
	return nil
}

func (bridge) Identify(l Locker) (target engine.Target, c *Client, own Locker) {
	defer func() { _ = recover() }() // a fake may have no Held but that of a nil Locker
	p := &probe{Context: context.Background()}
	if l.Held(p); p.calls != 1 {
		return nil, nil, nil
	}
	if p.reached.face == l {
		own = p.reached
	}
	return p.reached.target, p.reached.client, own
}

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

func (bridge) LockAll(ctx context.Context, own []Locker, opts []Option, took func(int, *Hold, error)) {
	o, _ := parseOptions(false, opts) // they are from MemberOptions
	begun := make([]attempt, len(own))
	for i, l := range own {
		begun[i] = l.(*locker).begin(ctx, o)
	}
	for i, l := range own {
		h, err := l.(*locker).complete(ctx, o, begun[i])
		took(i, h, err)
	}
}

func (bridge) Confirm(h *Hold, o engine.Options) engine.Receipt {
	if h.Err() != nil || h.outer != nil { // a re-entry has the grant of the hold outside it
		h.startLimit(o)
		return engine.Done
	}
	outcome := engine.NewOutcome()
	h.shared.lease.Restart(o.Settings(h.lock.TTL), outcome.Report)
	return outcome
}

func (bridge) Release(h *Hold) engine.Receipt { return h.release() }
