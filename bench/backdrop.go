package main

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
)

// queueUp holds the hot fairlock until n goroutines are in its queue. Each joins
// again as it leaves, so the queue stays that long.
func queueUp(n int) func(context.Context, *stage, *closers) (func() error, error) {
	return func(ctx context.Context, st *stage, undo *closers) (func() error, error) {
		clients, err := st.route().keyholds(undo)
		if err != nil {
			return nil, err
		}
		mu := fairlock.New(clients[0], hotName)
		hold, err := mu.TryLock(ctx)
		return func() error {
			if err := awaitWaiters(ctx, mu.Inspect, n); err != nil {
				return err
			}
			return hold.Unlock()
		}, err
	}
}

func awaitWaiters(ctx context.Context, inspect func(context.Context) (keyhold.State, error), n int) error {
	return await(ctx, "the queue to fill", func() (bool, error) {
		state, err := inspect(ctx)
		return len(state.Waiters) >= n, err
	})
}

// standBy has another client keep n shares of the hot name.
func standBy(k kind, n int) func(context.Context, *stage, *closers) (func() error, error) {
	return func(ctx context.Context, st *stage, undo *closers) (func() error, error) {
		clients, err := st.route().keyholds(undo)
		if err != nil {
			return nil, err
		}
		return nil, inParallel(n, func(int) error {
			_, err := k(clients, hotName).TryLock(ctx)
			return err
		})
	}
}

// inParallel calls f for 0 to n-1 on a few hundred goroutines, and returns the first error.
func inParallel(n int, f func(i int) error) error {
	var group errgroup.Group
	var next atomic.Int64
	for range min(n, 256) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := f(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
