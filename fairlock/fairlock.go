// Package fairlock is a reentrant lock that is granted in strict arrival order,
// across all clients.
//
// TryLock does not overtake a waiter, a waiter keeps its rank however long it
// waits, and any number of dead waiters hold the queue up for 5 seconds at most.
// Every hand-off goes through Redis, so under contention package rlock is faster.
package fairlock

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
	"github.com/keyhold-go/keyhold/rlock"
)

// rule is rlock's, with a place in the queue for each caller. Redisson's fair
// lock announces a release only to its own waiters, so there is no channel to hear.
var rule = &engine.Rule{Kind: "fairlock", Script: stored.Script, Queue: stored.Queue}

var stored = lockers.RuleOf(rlock.New(nil, ""))

// A Mutex is a fair lock on one name. It is a [keyhold.Locker].
type Mutex struct {
	keyhold.Locker
	origin
	spec engine.Spec
}

type origin = lockers.Origin

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	m := &Mutex{spec: engine.Spec{Client: lockers.Engine(c), Rule: rule, Name: name, Need: "fair"}}
	m.Locker = lockers.Wrap(&m.origin, lockers.New(c, &m.spec))
	return m
}

// Inspect returns the holder, its count and time left, and the waiters in order.
func (m *Mutex) Inspect(ctx context.Context) (keyhold.State, error) {
	return lockers.Inspect(ctx, &m.spec)
}

// ForceUnlock takes the lock from its holder, lets the next waiter in, and reports
// whether it was held. The holder finds out only at its next renewal, re-entry or
// Unlock, so until then two may be at work.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	return lockers.ForceUnlock(ctx, &m.spec)
}
