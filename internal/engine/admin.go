package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// Do sends a call that is safe to run twice, and waits for its result. It makes
// a few attempts, but does not ride out an outage. It sets the call's Done. The
// error is ctx's, ErrClosed, or a [Cause].
func (c *Client) Do(ctx context.Context, call *transport.Call) (transport.Result, error) {
	if ctx == nil {
		return transport.Result{Unsent: true}, Invalid("the context is nil")
	}
	if c.life.Err() != nil {
		return transport.Result{Unsent: true}, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return transport.Result{Unsent: true}, err
	}
	results := make(chan transport.Result, 1)
	call.Done = func(r transport.Result) { results <- r }
	c.Transport.Persist(ctx, call)
	select {
	case r := <-results:
		if r.Err != nil {
			return r, errors.Join(ctx.Err(), Cause(r.Err))
		}
		return r, nil
	case <-ctx.Done():
		return transport.Result{Unanswered: true}, ctx.Err()
	case <-c.life.Done():
		return transport.Result{Unanswered: true}, ErrClosed
	}
}

// Sleep returns nil after d, or sooner with ctx's error or ErrClosed.
func (c *Client) Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.life.Done():
		return ErrClosed
	}
}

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
func (s *Spec) Inspect(ctx context.Context) (Snapshot, error) {
	if err := s.Describe().Err; err != nil {
		return Snapshot{}, err
	}
	at := s.site()
	r, err := s.Client.Do(ctx, at.call(order{verb: verbInspect, need: s.Need}, "", nil))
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

// ForceUnlock removes the present holders, and reports whether there were any.
func (s *Spec) ForceUnlock(ctx context.Context) (bool, error) {
	snapshot, err := s.Inspect(ctx)
	if err == nil {
		_, err = s.Evict(ctx, snapshot.Holders)
	}
	return err == nil && len(snapshot.Holders) > 0, err
}

// Evict releases holders of a Snapshot, and returns how many Redis still had.
// It names each, so that a call that runs twice spares whoever came next.
func (s *Spec) Evict(ctx context.Context, holders []Entry) (evicted int, err error) {
	c, at := s.Client, s.site()
	c.mu.Lock()
	for _, h := range holders {
		if _, serial, ours := c.parseOwner(h.Owner); ours && c.claims[serial] != nil {
			c.claims[serial].lose(ErrGone)
		}
	}
	c.unlock() // our own holders hear first
	receipts := make(mailbox, len(holders))
	for _, h := range holders {
		(&Token{site: &at, owner: h.Owner, need: h.Need, placed: true}).Release(time.Time{}, receipts)
	}
	deadline := time.Now().Add(Patience)
	for range holders {
		if err := receipts.Receipt().Wait(ctx, deadline); err == nil {
			evicted++
		} else if !errors.Is(err, ErrGone) {
			return evicted, err
		}
	}
	return evicted, nil
}

// Resize stores a limit for the lock, or removes it if permits is negative.
func (s *Spec) Resize(ctx context.Context, permits int) error {
	if err := s.Describe().Err; err != nil {
		return err
	}
	t := s.NewToken(s.Client.Mint())
	r, err := s.Client.Do(ctx, t.call(order{verb: verbResize, need: s.Need, a: int64(permits)}, t.owner, nil))
	if r.Unanswered {
		// A tombstone keeps a late copy from undoing the next change.
		buried := make(mailbox, 1)
		t.doubtful = true
		t.Release(time.Time{}, buried)
		_ = buried.Receipt().Wait(ctx, time.Now().Add(Patience)) // it goes on behind
	}
	return err
}
