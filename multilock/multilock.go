// Package multilock takes several locks as one: all of them or none.
//
// The members may be of any kind, in any cluster slots, on any clients. They are
// always taken in the order of their keys, so callers cannot deadlock by naming
// them in different orders. Members that are free are taken in bulk, and so are
// those that are re-entered.
//
// A call keeps the members that it has while the one that it waits for changes hands. If
// that one stays with one holder, the call lets the others go, keeps its place in the
// queue, and tries them again once it is in. It does so after about 25 ms and two round
// trips at first, and later each time, so members that are never free together are got too.
//
// A hold that outlasts that time cannot be told from one that is stuck. So where every member
// has a queue of such holds, a call goes through some of the queues more than once: allow
// [keyhold.Wait] about twice the time of all the queues together for three members.
package multilock

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
)

// A Mutex is a lock on all of its members. It holds no state, so it is safe to
// share. It is a [keyhold.Locker].
//
// Its hold is lost when any member is, and [keyhold.Hold.Parts] gives each
// member's fence. The hold's context re-enters every member.
type Mutex struct{ locker keyhold.Locker }

// New returns a lock on 1 to 100,000 Lockers. Members that name one lock are
// merged: a write covers a read, and weights add up. It does no I/O; a bad
// argument is [keyhold.ErrInvalid] from the first call.
//
// A member may be your own wrapper or fake, and is then taken by its own Lock, or by
// its TryLock if the call may not wait. That can happen more than once in a call, since
// members may be let go. A wrapper should pass the options on. New calls its Held once,
// to see which lock it leads to. One that leads to no single lock is taken last, and is
// waited for only while no other member is held.
func New(members ...keyhold.Locker) *Mutex {
	m, g := new(Mutex), newGroup(members)
	m.locker = bridge.Root.NewLocker(g.reportsTo, g, m)
	return m
}

// Lock takes every member, and renews them until [keyhold.Hold.Unlock]. Lease, MaxHold
// and MinHold count from when the last is taken. Members that ctx already holds are
// re-entered.
//
// It waits until ctx or [keyhold.Wait] ends, and rides out an outage for up to one
// TTL. After an error nothing is held and nothing needs undoing.
func (m *Mutex) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return m.locker.Lock(ctx, opts...)
}

// TryLock makes one attempt at each member, and fails with [keyhold.ErrBusy] if any
// is taken. With [keyhold.Wait] it is Lock.
func (m *Mutex) TryLock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return m.locker.TryLock(ctx, opts...)
}

// Do calls fn with every member held, and unlocks even if fn panics. The context of
// fn ends if the hold is lost. Do returns fn's error unchanged, joined with
// [keyhold.ErrLost] or [keyhold.ErrClosed] if the hold ended first.
func (m *Mutex) Do(ctx context.Context, fn func(ctx context.Context) error, opts ...keyhold.Option) error {
	return m.locker.Do(ctx, fn, opts...)
}

// Held returns the open hold in ctx of a multi-lock with these members, or nil. It does no I/O.
func (m *Mutex) Held(ctx context.Context) *keyhold.Hold { return m.locker.Held(ctx) }
