package keyhold

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// Admin is an operator's access to a lock. An rlock, a fairlock, an rwlock and a
// semaphore each have it.
type Admin interface {
	// Inspect returns the holders, their counts and time left, and the waiters in order.
	Inspect(ctx context.Context) (State, error)
	// ForceUnlock takes the lock from all its holders, lets the next waiters in,
	// and reports whether it was held. A holder finds out only at its next renewal,
	// re-entry or Unlock, so until then two may be at work. A semaphore's stored
	// limit stays. After an error, some holders may have been removed.
	ForceUnlock(ctx context.Context) (bool, error)
}

// State is a lock as Redis had it, from [Admin.Inspect]. It is for operators and
// tests: it may be out of date by the time it is read.
//
// Up to 250 holders and waiters are read at one instant. More are read in pages, so
// that Redis is never held up: whoever holds or waits throughout is listed once, and
// one who comes, goes or gets in meanwhile may or may not be.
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

// admin is the one implementation of Admin.
type admin struct{ lock *engine.Lock }

func (a admin) Inspect(ctx context.Context) (State, error) {
	listing, err := a.lock.Inspect(ctx)
	if err != nil {
		return State{}, failure("inspect", a.lock.Name, err)
	}
	state := State{Name: a.lock.Name, TTL: listing.TTL, Holders: holdersOf(listing.Holders), Permits: a.lock.Permits}
	if listing.Permits >= 0 {
		state.Permits, state.PermitsStored = listing.Permits, true
	}
	for _, w := range listing.Waiters {
		state.Waiters = append(state.Waiters, Waiter{requestOf(w.Owner, w.Need), w.Time})
	}
	return state, nil
}

func holdersOf(listed []engine.Listed) (holders []Holder) {
	for _, h := range listed {
		holders = append(holders, Holder{requestOf(h.Owner, h.Need), h.Count, h.Time})
	}
	return holders
}

func requestOf(owner, need string) Request {
	r := Request{Owner: owner}
	_, r.Label, _ = strings.Cut(strings.TrimSuffix(owner, rules.WriterSuffix), "@")
	if need == rules.NeedRead || need == rules.NeedWrite {
		r.Mode = need
	}
	weight, _, _ := strings.Cut(need, "/")
	r.Weight, _ = strconv.Atoi(weight) // 0 unless the need is a semaphore's
	return r
}

func (a admin) ForceUnlock(ctx context.Context) (bool, error) {
	holders, err := a.lock.Holders(ctx)
	if err == nil {
		_, err = a.evict(ctx, holdersOf(holders))
	}
	return err == nil && len(holders) > 0, failure("force unlock", a.lock.Name, err)
}

// evictionBatch is how many holders are released at a time. Each batch has its own
// deadline, and is small enough not to keep the client's other releases waiting.
const evictionBatch = 1024

// evict returns how many of the holders Redis still had.
func (a admin) evict(ctx context.Context, holders []Holder) (evicted int, _ error) {
	for batch := range slices.Chunk(holders, evictionBatch) {
		outcomes, deadline := make(engine.Outcome, len(batch)), time.Now().Add(engine.Patience)
		for _, h := range batch {
			a.lock.Evict(h.Owner, cmp.Or(h.Mode, strconv.Itoa(h.Weight)), outcomes) // all that a release reads of a need
		}
		for range batch {
			if err := outcomes.Wait(ctx, deadline); err == nil {
				evicted++
			} else if !errors.Is(err, errs.ErrGone) {
				return evicted, err
			}
		}
	}
	return evicted, nil
}
