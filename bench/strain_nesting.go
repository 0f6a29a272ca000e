package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// These strains are of holds inside holds, and of multi-locks.

func reenterStrain() strain {
	var (
		first  = &metric{name: "the first Lock", format: seconds}
		again  = &metric{name: "re-entering and leaving", format: seconds}
		rounds = &metric{name: "round trips for that", format: number}
	)
	return strain{
		name: "reenter", size: 100, title: fmt.Sprintf("Re-entering a multi-lock of %%s; %v link", 2*farDelay),
		goals: slices.Concat(reported(first, again), []goal{{metric: rounds, target: 50}}, reported(peakHeap)),
		measure: func(ctx context.Context, t *trial) error {
			r, proxy, err := t.diverted()
			if err != nil {
				return err
			}
			var trips tripCounter
			rdb := r.dial(&t.undo, 0)[0]
			rdb.AddHook(&trips)
			client, err := newClient(rdb, &t.undo)
			if err != nil {
				return err
			}
			if err := freeCycle(client)(ctx); err != nil {
				return err
			}
			proxy.SetDelay(farDelay)
			mu := multilockOf(client, partNames("lock:item", t.n)...)
			var outer *keyhold.Hold
			if err := t.time(first, func() (err error) { outer, err = mu.Lock(ctx); return err }); err != nil {
				return err
			}
			trips.Store(0)
			err = t.time(again, func() error { return new(ours).cycle(outer.Context(), mu, func() {}) })
			return errors.Join(t.record(rounds)(float64(trips.Load()), err), outer.Unlock())
		},
	}
}

func nestedStrain() strain {
	nesting, perRead := newJob("taking and unlocking all"), &metric{name: "time per read", format: seconds}
	return strain{
		name: "nested", size: 100, title: "%s reads nested in a write",
		goals: slices.Concat(
			nesting.goals(noTarget),
			[]goal{{what: "time per read, against the usual size", metric: perRead, against: []string{usualSize}, target: flat}},
			reported(peakHeap)),
		measure: func(ctx context.Context, t *trial) error {
			client, err := t.client(ctx, 0)
			if err != nil {
				return err
			}
			mu := rwlock.New(client, hotName)
			var nest func(ctx context.Context, depth int) error
			nest = func(ctx context.Context, depth int) error {
				if depth == 0 {
					return nil
				}
				return mu.Read().Do(ctx, func(ctx context.Context) error { return nest(ctx, depth-1) })
			}
			err = mu.Write().Do(ctx, func(ctx context.Context) error {
				if err := nest(ctx, 1); err != nil { // which loads the script
					return err
				}
				return t.job(ctx, nesting, func() error { return nest(ctx, t.n) })
			})
			return t.record(perRead)(t.values[nesting.took]/float64(t.n), err)
		},
	}
}

func stuckStrain(round time.Duration) strain {
	beside := &metric{name: "until (a, b) is in", format: seconds}
	return strain{
		name: "stuck", size: 1, title: "%s multi-locks of (a, z) wait for a stuck z",
		goals: []goal{{metric: beside, target: 5}},
		measure: func(ctx context.Context, t *trial) error {
			other, otherErr := t.client(ctx, 0)
			client, err := t.client(ctx, 0)
			if err := errors.Join(otherErr, err); err != nil {
				return err
			}
			z := rlock.New(other, "z")
			if _, err := z.TryLock(ctx); err != nil {
				return err
			}
			var w waiters
			w.start(ctx, t, func(int) keyhold.Locker { return multilockOf(client, "a", "z") })
			if err := errors.Join(awaitWaiters(ctx, z.Inspect, 1), pause(ctx, round/10)); err != nil {
				return err
			}
			err = t.record(beside)(probe(func(ctx context.Context) error {
				_, err := multilockOf(other, "a", "b").Lock(ctx)
				return err
			}).time(ctx))
			return errors.Join(err, w.stillWaiting())
		},
	}
}

func churnStrain() strain {
	const rivals, work = 16, 5 * time.Millisecond
	return strain{
		name: "churn", size: 100,
		title: fmt.Sprintf("A multi-lock of %%s, while %d goroutines keep taking single members for %v", rivals, work),
		goals: []goal{{metric: lockTime, target: 5}},
		measure: func(ctx context.Context, t *trial) error {
			other, otherErr := t.client(ctx, 0)
			client, err := t.client(ctx, 0)
			if err := errors.Join(otherErr, err); err != nil {
				return err
			}
			names := partNames("lock:item", t.n)
			var inside, cycles atomic.Int64
			t.spawn(ctx, rivals, func(ctx context.Context, i int) {
				random := rand.New(rand.NewPCG(uint64(i), 0))
				for new(ours).cycle(ctx, rlock.New(other, names[random.IntN(t.n)]), func() {
					inside.Add(1)
					time.Sleep(work)
					inside.Add(-1)
				}) == nil {
					cycles.Add(1)
				}
			})
			if err := await(ctx, "the churn to start", func() (bool, error) { return cycles.Load() >= rivals, nil }); err != nil {
				return err
			}
			return t.record(lockTime)(probe(func(ctx context.Context) error {
				_, err := multilockOf(client, names...).Lock(ctx)
				if err == nil && inside.Load() > 0 {
					return errOverlap
				}
				return err
			}).time(ctx))
		},
	}
}
