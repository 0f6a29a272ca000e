// Package rwlock is a reentrant lock for many readers or one writer.
//
// Requests are served in arrival order, so a stream of readers cannot starve a
// writer, and the readers at the head of the queue enter together. Each reader
// has its own lease. It is stored as Redisson's RReadWriteLock is, so Java and
// Go can share one.
package rwlock

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// ErrUpgrade is returned at once for a write inside one's own read, which would
// otherwise wait for itself.
var ErrUpgrade error

// It is set here so that its documentation shows no internal name.
func init() { ErrUpgrade = errs.ErrUpgrade }

// A Mutex is a read-write lock on one name. It holds no state, so it is safe to
// share, and cheap to make anew. It is a [keyhold.Admin].
type Mutex struct {
	client      *keyhold.Client
	read, write engine.Lock
}

// New returns the lock called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Mutex {
	write := engine.NewLock(bridge.Root.Engine(c), rules.RWLock, name, engine.Exclusive, rules.NeedWrite)
	read := write
	read.Access, read.Need = engine.Shared, rules.NeedRead
	return &Mutex{client: c, read: read, write: write}
}

// Read returns the shared side. A read inside one's own read or write does not queue.
func (m *Mutex) Read() keyhold.Locker { return bridge.Root.NewLocker(m.client, &m.read, nil) }

// Write returns the exclusive side. A write inside one's own read is [ErrUpgrade].
func (m *Mutex) Write() keyhold.Locker { return bridge.Root.NewLocker(m.client, &m.write, nil) }

// Downgrade turns an outermost write hold into a read hold with the same fence
// and limits. No writer gets in between, and the readers at the head of the queue
// join it. The write hold ends as if unlocked; the caller must unlock the read hold.
func (m *Mutex) Downgrade(write *keyhold.Hold) (*keyhold.Hold, error) {
	return bridge.Root.Downgrade(m.Read(), write)
}

// Inspect returns the readers or the writer, their counts and time left, and the
// waiters in order.
func (m *Mutex) Inspect(ctx context.Context) (keyhold.State, error) {
	return bridge.Root.Admin(&m.write).Inspect(ctx)
}

// ForceUnlock takes the lock from all its holders, lets the next waiters in, and
// reports whether it was held. A holder finds out only at its next renewal, re-entry
// or Unlock, so until then a writer may be at work beside it.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	return bridge.Root.Admin(&m.write).ForceUnlock(ctx)
}
