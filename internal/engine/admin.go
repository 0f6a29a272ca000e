package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// An Entry is a holder or a waiter.
type Entry struct {
	Owner, Need string
	Count       int           // of a holder
	Time        time.Duration // that a holder has left, or that a waiter has waited
}

// A Snapshot is a lock as one script saw it.
type Snapshot struct {
	Left             time.Duration
	Limit            int // the stored permits, or -1
	Holders, Waiters []Entry
}

// Inspect reads the lock.
func (l *Lock) Inspect(ctx context.Context) (Snapshot, error) {
	if l.Err != nil {
		return Snapshot{}, l.Err
	}
	r, err := l.Client.Do(ctx, new(l.keys()).call(operation{verb: verbInspect, need: l.Need}, "", nil))
	if err != nil {
		return Snapshot{}, err
	}
	holders, numbers := int(r.Ints[0]), r.Ints[3:]
	snapshot := Snapshot{Left: time.Duration(r.Ints[1]) * time.Millisecond, Limit: int(r.Ints[2])}
	for i := 0; 2*i < len(r.Strings); i++ {
		e := Entry{Owner: r.Strings[2*i], Need: r.Strings[2*i+1]}
		if i < holders {
			e.Count, e.Time, numbers = int(numbers[0]), time.Duration(numbers[1])*time.Millisecond, numbers[2:]
			snapshot.Holders = append(snapshot.Holders, e)
		} else {
			e.Time, numbers = time.Duration(numbers[0])*time.Microsecond, numbers[1:]
			snapshot.Waiters = append(snapshot.Waiters, e)
		}
	}
	return snapshot, nil
}

// Evict releases holders of a Snapshot, and returns how many Redis still had.
// It names each, so that a call that runs twice spares whoever came next.
func (l *Lock) Evict(ctx context.Context, holders []Entry) (evicted int, err error) {
	c, at := l.Client, l.keys()
	c.locked(func() { // this client's own holders hear first
		for _, h := range holders {
			if _, serial, ours := c.parseOwner(h.Owner); ours && c.requests[serial] != nil && c.requests[serial].state == held {
				c.post(reportFunc(c.requests[serial].lease.End), errs.ErrGone)
			}
		}
	})
	outcomes, deadline := make(Outcome, len(holders)), time.Now().Add(Patience)
	for _, h := range holders {
		at.storedToken(h.Owner, h.Need).Release(time.Time{}, outcomes)
	}
	for range holders {
		if err := outcomes.Wait(ctx, deadline); err == nil {
			evicted++
		} else if !errors.Is(err, errs.ErrGone) {
			return evicted, err
		}
	}
	return evicted, nil
}

// Resize stores a limit for the lock, or removes it if permits is negative.
func (l *Lock) Resize(ctx context.Context, permits int) error {
	if l.Err != nil {
		return l.Err
	}
	t := l.NewToken(l.Client.NewOwner())
	r, err := l.Client.Do(ctx, t.call(operation{verb: verbResize, need: l.Need, a: int64(permits)}, t.owner, nil))
	if r.Unanswered {
		// A tombstone keeps a late copy from undoing the next change.
		buried := NewOutcome()
		t.footprint = inDoubt
		t.Release(time.Time{}, buried)
		_ = buried.Wait(ctx, time.Now().Add(Patience)) // it goes on behind
	}
	return err
}
