// Package semaphore bounds how many holders work at once, across all clients.
//
// Requests are served in arrival order, so light ones cannot starve a heavy one.
// Each permit has an owner and a lease: it is renewed while held, comes back
// after a crash, and cannot be released twice. Nothing needs initialising. A
// semaphore does not re-enter: a nested Lock takes another permit.
//
// It is taken through the methods of [keyhold.Locker]: Do, Lock and TryLock.
package semaphore

import (
	"context"
	_ "embed"
	"fmt"
	"math"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
)

const maxPermits = math.MaxInt32

//go:embed rule.lua
var ruleLua string

var rule = &engine.Rule{Kind: "semaphore", Script: engine.NewScript(ruleLua), Queue: "semqueue", Extra: "permits"}

// A Semaphore is a number of permits on one name. It is a [keyhold.Locker] of
// one permit, and has Inspect and ForceUnlock as a [keyhold.Admin].
type Semaphore struct {
	keyhold.Locker
	keyhold.Admin
	origin
	client *keyhold.Client
	spec   *engine.Spec
}

type origin = lockers.Origin

// New returns the semaphore called name, which is any 1 to 4,096 bytes. Its
// requests are checked against permits, from 1 to 2^31-1, unless
// [Semaphore.SetPermits] has stored a limit. It does no I/O; a bad argument is
// [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string, permits int) *Semaphore {
	spec := engine.Spec{
		Client: lockers.Engine(c), Rule: rule, Name: name, Access: engine.Permit,
		Permits: permits, Err: checkPermits(permits, 1),
	}
	s := &Semaphore{client: c, spec: spec.Weighing(1)}
	s.Locker, s.Admin = lockers.Single(&s.origin, c, s.spec)
	return s
}

// Weight returns a Locker that takes n permits at once. A weight below 1, or
// above the limit in force, is [keyhold.ErrInvalid].
func (s *Semaphore) Weight(n int) keyhold.Locker { return lockers.New(s.client, s.spec.Weighing(n)) }

// SetPermits stores a limit that replaces every client's own, until
// [Semaphore.ResetPermits]. It is the one key of keyhold's that never expires.
// 0 admits nobody. Holders stay when the limit shrinks, and a waiter whose weight
// is above a new limit other than 0 fails with [keyhold.ErrInvalid].
func (s *Semaphore) SetPermits(ctx context.Context, n int) error {
	err := checkPermits(n, 0)
	if err == nil {
		err = s.spec.Resize(ctx, n)
	}
	return lockers.Fail("set permits", s.spec.Name, err)
}

// ResetPermits removes the stored limit, so that each client's own applies again.
func (s *Semaphore) ResetPermits(ctx context.Context) error {
	return lockers.Fail("reset permits", s.spec.Name, s.spec.Resize(ctx, -1))
}

func checkPermits(n, least int) error {
	if n < least || n > maxPermits {
		return engine.Invalid(fmt.Sprintf("%d permits are outside %d to %d", n, least, maxPermits))
	}
	return nil
}
