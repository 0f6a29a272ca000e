package keyhold

import (
	"context"
	"time"
)

// Admin is an operator's access to a lock. An rlock, a fairlock, an rwlock and a
// semaphore each have it.
type Admin interface {
	// Inspect returns the holders, their counts and time left, and the waiters in order.
	Inspect(ctx context.Context) (State, error)
	// ForceUnlock takes the lock from all its holders, lets the next waiters in,
	// and reports whether it was held. A holder finds out only at its next renewal,
	// re-entry or Unlock, so until then two may be at work. A semaphore's stored
	// limit stays.
	ForceUnlock(ctx context.Context) (bool, error)
}

// State is a lock as Redis had it at one instant, from [Admin.Inspect].
// It is for operators and tests: it may be out of date by the time it is read.
type State struct {
	Name string
	// TTL is how long the lock's key has left, or 0 if the lock is free.
	TTL     time.Duration
	Holders []Holder
	// Waiters are in the order in which they will be served. All the goroutines
	// of one client that wait for an rlock are one entry, and those behind their
	// own client's hold are none.
	Waiters []Waiter
	// Permits is the limit in force on a semaphore, and PermitsStored says
	// whether SetPermits stored it.
	Permits       int
	PermitsStored bool
}

// A Request is who has or wants a lock, and how.
type Request struct {
	// Owner is what [Hold.Owner] returns.
	Owner string
	// Label is from [WithLabel]. It is empty for a Redisson client.
	Label string
	// Mode is "read" or "write" on an rwlock, and otherwise empty.
	Mode string
	// Weight is the number of permits on a semaphore, and otherwise 0.
	Weight int
}

// A Holder has the lock.
type Holder struct {
	Request
	// Count is the number of its open holds.
	Count int
	// TTL is how long its lease has left.
	TTL time.Duration
}

// A Waiter is in the lock's queue.
type Waiter struct {
	Request
	Waited time.Duration
}
