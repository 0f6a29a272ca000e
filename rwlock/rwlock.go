// Package rwlock is a reentrant lock for many readers or one writer.
//
// Requests are served in arrival order, so a stream of readers cannot starve a
// writer, and the readers at the head of the queue enter together. Each reader
// has its own lease. It is stored as Redisson's RReadWriteLock is, so Java and
// Go can share one.
package rwlock

import (
	_ "embed"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
)

// ErrUpgrade is returned at once for a write inside one's own read, which would
// otherwise wait for itself.
var ErrUpgrade = engine.ErrUpgrade

//go:embed rule.lua
var ruleLua string

var rule = &engine.Rule{
	Kind:           "rwlock",
	Script:         engine.NewScript(ruleLua),
	Queue:          "rwqueue",
	Extra:          "readers",
	ExtraOnRenewal: true,
	Channel:        "redisson_rwlock",
	MarksWriter:    true,
	SharedNeed:     "read",
	// A Redisson reader's renewal can cut the hash's expiry to this.
	SharedTrust: 30 * time.Second,
}

// A Mutex is a read-write lock on one name. It has Inspect and ForceUnlock as a
// [keyhold.Admin].
type Mutex struct {
	keyhold.Admin
	client      *keyhold.Client
	read, write engine.Spec
}

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	e := lockers.Engine(c)
	m := &Mutex{
		client: c,
		read:   engine.Spec{Client: e, Rule: rule, Name: name, Access: engine.Shared, Need: "read"},
		write:  engine.Spec{Client: e, Rule: rule, Name: name, Access: engine.Exclusive, Need: "write"},
	}
	m.Admin = lockers.Admin(&m.write)
	return m
}

// Read returns the shared side. A read inside one's own read or write does not queue.
func (m *Mutex) Read() keyhold.Locker { return lockers.New(m.client, &m.read) }

// Write returns the exclusive side. A write inside one's own read is [ErrUpgrade].
func (m *Mutex) Write() keyhold.Locker { return lockers.New(m.client, &m.write) }

// Downgrade turns an outermost write hold into a read hold with the same fence
// and limits. No writer gets in between, and the readers at the head of the queue
// join it. The write hold ends as if unlocked; the caller must unlock the read hold.
func (m *Mutex) Downgrade(write *keyhold.Hold) (*keyhold.Hold, error) {
	read, _ := lockers.Unwrap(m.Read())
	return read.Downgrade(write)
}
