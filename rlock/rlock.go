// Package rlock is the reentrant lock: one holder at a time, renewed while the
// holder lives.
//
// Clients are served in turn. Within a client's turn, of at most 64 holds or 20
// milliseconds, the lock passes from goroutine to goroutine without a round
// trip. It is stored as Redisson's RLock is, so Java and Go can share one.
//
// It is taken through the methods of [keyhold.Locker]: Do, Lock and TryLock.
package rlock

import (
	_ "embed"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
)

//go:embed rule.lua
var ruleLua string

var rule = &engine.Rule{
	Kind:    "rlock",
	Script:  engine.NewScript(ruleLua),
	Queue:   "queue",
	Channel: "redisson_lock__channel",
	Cohort:  true,
}

// A Mutex is a reentrant lock on one name. It has Lock, TryLock, Do and Held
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
	m.Locker, m.Admin = lockers.Single(&m.origin, c, &engine.Spec{Client: lockers.Engine(c), Rule: rule, Name: name, Need: "one"})
	return m
}
