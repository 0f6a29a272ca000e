package main

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/keys"
)

// waiters are goroutines that each call Lock once.
type waiters struct {
	n int

	mu      sync.Mutex // guards what follows
	holds   []*keyhold.Hold
	failure error
}

// start starts the trial's number of waiters.
func (w *waiters) start(ctx context.Context, t *trial, lock func(i int) keyhold.Locker) {
	w.n = t.n
	t.spawn(ctx, w.n, func(ctx context.Context, i int) {
		hold, err := lock(i).Lock(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.failure = cmp.Or(w.failure, err); err == nil {
			w.holds = append(w.holds, hold)
		}
	})
}

// park starts them, spread evenly over the names, and returns once each has a place
// in Redis. It reads the queues, whose keys have the given role, since Inspect would
// be a strain of its own.
func (w *waiters) park(ctx context.Context, t *trial, c *keyhold.Client, k kind, queue keys.Role, names ...string) error {
	w.start(ctx, t, func(i int) keyhold.Locker { return k([]*keyhold.Client{c}, names[i%len(names)]) })
	for batch := range slices.Chunk(names, 2000) {
		if err := await(ctx, "the waiters to park", func() (bool, error) {
			counts, err := t.primaries[0].Admin().Pipelined(ctx, func(p redis.Pipeliner) error {
				for _, name := range batch {
					p.ZCount(ctx, keys.Space("").Name(name).Helper(queue), "(0", "+inf")
				}
				return nil
			})
			short := func(count redis.Cmder) bool { return count.(*redis.IntCmd).Val() < int64(w.n/len(names)) }
			err = cmp.Or(err, w.stillWaiting())
			return err == nil && !slices.ContainsFunc(counts, short), err
		}); err != nil {
			return err
		}
	}
	return nil
}

// stillWaiting is for while the locks are taken: no waiter may have given up or got in.
func (w *waiters) stillWaiting() error {
	holds, err := w.state()
	if len(holds) > 0 {
		return errOverlap
	}
	return err
}

func (w *waiters) state() ([]*keyhold.Hold, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.holds, w.failure
}

// admitted returns the holds once every waiter has one.
func (w *waiters) admitted(ctx context.Context) (holds []*keyhold.Hold, err error) {
	err = await(ctx, "the waiters to get in", func() (bool, error) {
		holds, err = w.state()
		return len(holds) == w.n, err
	})
	return holds, err
}
