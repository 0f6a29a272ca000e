// Package redlock is a reentrant lock on a majority of independent Redis servers.
//
// It asks all servers at once and goes on at a majority, so a minority that is
// down, slow or wiped costs nothing. A hold takes back each server that has lost
// it, and so outlives a rolling restart. Waiters are served in no set order.
//
// The callers that wait on the same clients share their attempts. One makes them for
// all: the oldest that still has time to use the lock. A caller counts against each
// client's limit on calls, and fails at once unless a majority of them has room.
package redlock

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
)

// A Mutex is a lock on one name across several servers. It holds no state, so it is
// safe to share, and cheap to make anew. It is a [keyhold.Locker].
type Mutex struct{ locker keyhold.Locker }

// New returns the lock called name, on one distinct Client for each server.
// Every process must name the same servers. The shortest TTL among the clients
// applies, and the first client's label, logger and observer. It does no I/O; a
// bad argument is [keyhold.ErrInvalid] from the first call.
func New(clients []*keyhold.Client, name string) *Mutex {
	var first *keyhold.Client
	if len(clients) > 0 {
		first = clients[0]
	}
	m := new(Mutex)
	m.locker = bridge.Root.NewLocker(first, newQuorum(clients, name), m)
	return m
}

// Lock takes the lock on a majority of the servers, and renews it until
// [keyhold.Hold.Unlock]. If ctx comes from an open hold of this lock, it re-enters.
//
// It waits until ctx or [keyhold.Wait] ends, and rides out an outage for up to one
// TTL. After an error nothing is held and nothing needs undoing.
func (m *Mutex) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return m.locker.Lock(ctx, opts...)
}

// TryLock makes one attempt, and fails with [keyhold.ErrBusy] if no majority is free.
// With [keyhold.Wait] it is Lock.
func (m *Mutex) TryLock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return m.locker.TryLock(ctx, opts...)
}

// Do calls fn with the lock held, and unlocks even if fn panics. The context of
// fn ends if the hold is lost. Do returns fn's error unchanged, joined with
// [keyhold.ErrLost] or [keyhold.ErrClosed] if the hold ended first.
func (m *Mutex) Do(ctx context.Context, fn func(ctx context.Context) error, opts ...keyhold.Option) error {
	return m.locker.Do(ctx, fn, opts...)
}

// Held returns this lock's open hold in ctx, or nil. It does no I/O.
func (m *Mutex) Held(ctx context.Context) *keyhold.Hold { return m.locker.Held(ctx) }
