// Package semaphore bounds how many holders work at once, across all clients.
//
// Requests are served in arrival order, so light ones cannot starve a heavy one.
// Each permit has an owner and a lease: it is renewed while held, comes back
// after a crash, and cannot be released twice. Nothing needs initialising. A
// semaphore does not re-enter: a nested Lock takes another permit.
package semaphore

import (
	"cmp"
	"context"
	"math"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
)

const maxPermits = math.MaxInt32

// A Semaphore is a number of permits on one name. It holds no state, so it is safe
// to share, and cheap to make anew. It is a [keyhold.Locker] of one permit, and a
// [keyhold.Admin].
type Semaphore struct {
	client *keyhold.Client
	lock   engine.Lock
	locker keyhold.Locker
}

// New returns the semaphore called name, which is any 1 to 4,096 bytes. Its
// requests are checked against permits, from 1 to 2^31-1, unless
// [Semaphore.SetPermits] has stored a limit. It does no I/O; a bad argument is
// [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string, permits int) *Semaphore {
	lock := engine.NewLock(bridge.Root.Engine(c), rules.Semaphore, name, engine.Separate, "")
	lock.Err = cmp.Or(lock.Err, checkPermits(permits, 1))
	s := &Semaphore{client: c, lock: lock.Weighing(1, permits)}
	s.locker = bridge.Root.NewLocker(c, &s.lock, s)
	return s
}

// Lock takes one permit after all who came earlier, and renews it until
// [keyhold.Hold.Unlock]. Inside a hold of this semaphore it takes another.
//
// It waits until ctx or [keyhold.Wait] ends, and rides out an outage for up to one
// TTL. After an error nothing is held and nothing needs undoing.
func (s *Semaphore) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return s.locker.Lock(ctx, opts...)
}

// TryLock makes one attempt, and fails with [keyhold.ErrBusy] if no permit is free or
// anyone waits. With [keyhold.Wait] it is Lock.
func (s *Semaphore) TryLock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return s.locker.TryLock(ctx, opts...)
}

// Do calls fn with one permit held, and unlocks even if fn panics. The context of
// fn ends if the hold is lost. Do returns fn's error unchanged, joined with
// [keyhold.ErrLost] or [keyhold.ErrClosed] if the hold ended first.
func (s *Semaphore) Do(ctx context.Context, fn func(ctx context.Context) error, opts ...keyhold.Option) error {
	return s.locker.Do(ctx, fn, opts...)
}

// Held returns this semaphore's innermost open hold in ctx, or nil. It does no I/O.
func (s *Semaphore) Held(ctx context.Context) *keyhold.Hold { return s.locker.Held(ctx) }

// Weight returns a Locker that takes n permits at once. A weight below 1, or
// above the limit in force, is [keyhold.ErrInvalid].
func (s *Semaphore) Weight(n int) keyhold.Locker {
	return bridge.Root.NewLocker(s.client, new(s.lock.Weighing(n, s.lock.Permits)), nil)
}

// SetPermits stores a limit that replaces every client's own, until
// [Semaphore.ResetPermits]. It is the one key of keyhold's that never expires.
// 0 admits nobody. Holders stay when the limit shrinks, and a waiter whose weight
// is above a new limit other than 0 fails with [keyhold.ErrInvalid].
func (s *Semaphore) SetPermits(ctx context.Context, n int) error {
	err := checkPermits(n, 0)
	if err == nil {
		err = s.lock.Resize(ctx, n)
	}
	return bridge.Root.Fail("set permits", s.lock.Name, err)
}

// ResetPermits removes the stored limit, so that each client's own applies again.
func (s *Semaphore) ResetPermits(ctx context.Context) error {
	return bridge.Root.Fail("reset permits", s.lock.Name, s.lock.Resize(ctx, -1))
}

// Inspect returns the limit in force, the holders with their weights and time left,
// and the waiters in order.
func (s *Semaphore) Inspect(ctx context.Context) (keyhold.State, error) {
	return bridge.Root.Admin(&s.lock).Inspect(ctx)
}

// ForceUnlock takes back every permit, lets the next waiters in, and reports whether
// any was held. A holder finds out only at its next renewal or Unlock, so until then
// too many may be at work. A stored limit stays.
func (s *Semaphore) ForceUnlock(ctx context.Context) (bool, error) {
	return bridge.Root.Admin(&s.lock).ForceUnlock(ctx)
}

func checkPermits(n, least int) error {
	if n < least || n > maxPermits {
		return errs.Invalid("%d permits are outside %d to %d", n, least, maxPermits)
	}
	return nil
}
