// Package fairlock is a reentrant lock that is granted in strict arrival order,
// across all clients.
//
// TryLock does not overtake a waiter, a waiter keeps its rank however long it
// waits, and any number of dead waiters hold the queue up for 5 seconds at most.
// Every hand-off goes through Redis, so under contention package rlock is faster.
//
// It is taken through the methods of [keyhold.Locker]: Do, Lock and TryLock.
package fairlock

import (
	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
	"github.com/keyhold-go/keyhold/rlock"
)

// rule is rlock's, with a place in the queue for each caller. Redisson's fair
// lock announces a release only to its own waiters, so there is no channel to hear.
var rule = &engine.Rule{Kind: "fairlock", Script: stored.Script, Queue: stored.Queue}

var stored = lockers.RuleOf(rlock.New(nil, ""))

// A Mutex is a fair lock on one name. It has Lock, TryLock, Do and Held
// as a [keyhold.Locker], and Inspect and ForceUnlock as a [keyhold.Admin].
type Mutex struct {
	keyhold.Locker
	keyhold.Admin
	origin
}

type origin = lockers.Origin

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	m := new(Mutex)
	m.Locker, m.Admin = lockers.Single(&m.origin, c, &engine.Spec{Client: lockers.Engine(c), Rule: rule, Name: name, Need: "fair"})
	return m
}
