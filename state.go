package keyhold

import "time"

// State is a lock as Redis had it at one instant, from a lock's Inspect method.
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
