package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// These strains make one lock large, and watch how long its scripts hold Redis.

func readersStrain() strain {
	var (
		queueing   = newJob("queueing")
		ofWaiters  = newJob("Inspect of the waiters")
		entering   = newJob("letting all in")
		ofHolders  = newJob("Inspect of the holders")
		unlocking  = newJob("unlocking all")
		lostShares = goal{what: "holds lost", metric: lostHolds, target: 0}
	)
	var goals []goal
	for _, j := range []job{queueing, ofWaiters, entering, ofHolders, unlocking} {
		goals = append(goals, j.goals(noTarget)...)
	}
	return strain{
		name: "readers", size: 10_000, lasts: 30 * time.Second, title: "%s readers behind a writer, who leaves",
		goals: slices.Concat(goals, []goal{lostShares}, reported(peakHeap, heapPerCaller)),
		measure: func(ctx context.Context, t *trial) error {
			var w waiters
			writer, writerErr := t.client(ctx, 0)
			client, err := t.client(ctx, 0)
			if err := errors.Join(writerErr, err); err != nil {
				return err
			}
			mu := rwlock.New(writer, hotName)
			write, err := mu.Write().TryLock(ctx)
			if err != nil {
				return err
			}
			inspect := func(j job, holders, waiters int) error {
				return t.job(ctx, j, func() error {
					state, err := mu.Inspect(ctx)
					if err == nil && (len(state.Holders) != holders || len(state.Waiters) != waiters) {
						err = fmt.Errorf("%w: Inspect has %d holders and %d waiters, of %d and %d",
							errMissed, len(state.Holders), len(state.Waiters), holders, waiters)
					}
					return err
				})
			}

			if err := t.job(ctx, queueing, func() error { return w.park(ctx, t, client, readers, "rwqueue", hotName) }); err != nil {
				return err
			}
			t.weigh(heapPerCaller)
			if err := errors.Join(inspect(ofWaiters, 1, t.n), w.stillWaiting()); err != nil {
				return err
			}
			var holds []*keyhold.Hold
			if err := t.job(ctx, entering, func() (err error) {
				if err = write.Unlock(); err == nil {
					holds, err = w.admitted(ctx)
				}
				return err
			}); err != nil {
				return err
			}
			return errors.Join(
				inspect(ofHolders, t.n, 0),
				t.job(ctx, unlocking, func() error { return t.record(lostHolds)(unlockAll(holds)) }))
		},
	}
}

func deadStrain() strain {
	passing := newJob("until a live waiter behind them is in")
	return strain{
		name: "dead", size: 10_000, title: "%s waiters for a fairlock die, and its holder unlocks",
		goals: passing.goals(5),
		measure: func(ctx context.Context, t *trial) error {
			var w waiters
			r, proxy, err := t.diverted()
			if err != nil {
				return err
			}
			live, liveErr := t.client(ctx, 0)
			doomed, err := t.warmClient(ctx, r)
			if err := errors.Join(liveErr, err); err != nil {
				return err
			}
			mu := fairlock.New(live, hotName)
			hold, err := mu.TryLock(ctx)
			if err != nil {
				return err
			}
			if err := w.park(ctx, t, doomed, fairlocks, "queue", hotName); err != nil {
				return err
			}
			proxy.BlackHole()
			defer proxy.Heal() // or closing the client would wait for the silent server
			return t.job(ctx, passing, func() error {
				if err := hold.Unlock(); err != nil {
					return err
				}
				_, err := mu.Lock(ctx)
				return err
			})
		},
	}
}
