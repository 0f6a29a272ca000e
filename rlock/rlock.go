// Package rlock is the reentrant lock: one holder at a time, renewed while the
// holder lives.
//
// Clients are served in turn. Within a client's turn, of at most 64 holds or 20
// milliseconds, the lock passes from goroutine to goroutine without a round
// trip. It is stored as Redisson's RLock is, so Java and Go can share one.
package rlock

import (
	"context"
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

// A Mutex is a reentrant lock on one name. It is a [keyhold.Locker].
type Mutex struct {
	keyhold.Locker
	origin
	spec engine.Spec
}

type origin = lockers.Origin

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	m := &Mutex{spec: engine.Spec{Client: lockers.Engine(c), Rule: rule, Name: name, Need: "one"}}
	m.Locker = lockers.Wrap(&m.origin, lockers.New(c, &m.spec))
	return m
}

// Inspect returns the holder, its count and time left, and the waiting clients.
func (m *Mutex) Inspect(ctx context.Context) (keyhold.State, error) {
	return lockers.Inspect(ctx, &m.spec)
}

// ForceUnlock takes the lock from its holder, lets the next waiter in, and reports
// whether it was held. The holder finds out only at its next renewal, re-entry or
// Unlock, so until then two may be at work.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	return lockers.ForceUnlock(ctx, &m.spec)
}
