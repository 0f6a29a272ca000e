// Package rlock is the reentrant lock: one holder at a time, renewed while the
// holder lives.
//
// Clients are served in turn. Within a client's turn, of at most 64 holds or 20
// milliseconds, the lock passes from goroutine to goroutine without a round
// trip. It is stored as Redisson's RLock is, so Java and Go can share one.
package rlock

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// A Mutex is a reentrant lock on one name. It holds no state, so it is safe to share,
// and cheap to make anew. It is a [keyhold.Locker] and a [keyhold.Admin].
type Mutex struct {
	lock   engine.Lock
	locker keyhold.Locker
}

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	m := &Mutex{lock: engine.NewLock(bridge.Root.Engine(c), rules.RLock, name, engine.Exclusive, rules.NeedOne)}
	m.locker = bridge.Root.NewLocker(c, &m.lock, m)
	return m
}

// Lock takes the lock, and renews it until [keyhold.Hold.Unlock]. If ctx comes from
// an open hold of this lock, it re-enters.
//
// It waits until ctx or [keyhold.Wait] ends, and rides out an outage for up to one
// TTL. After an error nothing is held and nothing needs undoing.
func (m *Mutex) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return m.locker.Lock(ctx, opts...)
}

// TryLock makes one attempt, and fails with [keyhold.ErrBusy] if the lock is taken.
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

// Inspect returns the holder, its count and time left, and the waiting clients in order.
func (m *Mutex) Inspect(ctx context.Context) (keyhold.State, error) {
	return bridge.Root.Admin(&m.lock).Inspect(ctx)
}

// ForceUnlock takes the lock from its holder, lets the next waiter in, and reports
// whether it was held. The holder finds out only at its next renewal, re-entry or
// Unlock, so until then two may be at work.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	return bridge.Root.Admin(&m.lock).ForceUnlock(ctx)
}
