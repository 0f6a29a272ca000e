package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

var (
	subscribers  = &metric{name: "subscriber connections", format: number}
	scriptRate   = &metric{name: "script calls", format: perSecond}
	commandsRate = &metric{name: "all commands, keep-alives too", format: perSecond}
)

func parkedRow() row {
	return row{
		name: "parked", title: "10,000 goroutines of one client parked on an rlock", length: 5, once: true,
		runs: []run{{libKeyhold, libKeyhold, measureParked}},
		goals: []goal{
			{metric: subscribers, target: 1},
			{metric: scriptRate, target: 1.5}, // about one, in a window that may catch one more
			{metric: commandsRate, target: noTarget},
		},
	}
}

func measureParked(ctx context.Context, st *stage) (sample, error) {
	const goroutines = 10_000
	var undo closers
	defer undo.close()
	holders, err := st.route().keyholds(&undo)
	if err != nil {
		return sample{}, err
	}
	mu := rlock.New(holders[0], hotName)
	if _, err := mu.TryLock(ctx); err != nil {
		return sample{}, err
	}
	proxy, err := faultproxy.Start(st.primaries[0].Addr())
	if err != nil {
		return sample{}, err
	}
	undo.add(func() { proxy.Close() })
	var waiting atomic.Int64
	waiters, err := route{{proxy.Addr()}}.keyholds(&undo, keyhold.WithObserver(func(e keyhold.Event) {
		if e.Type == keyhold.EventWaiting {
			waiting.Add(1)
		}
	}))
	if err != nil {
		return sample{}, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for range goroutines {
		group.Go(func() error {
			switch _, err := rlock.New(waiters[0], hotName).Lock(ctx); {
			case err == nil:
				return errOverlap
			case ctx.Err() == nil:
				return fmt.Errorf("a waiter gave up: %w", err)
			}
			return nil
		})
	}
	var got sample
	if err = errors.Join(
		await(ctx, "the goroutines to park", func() (bool, error) {
			return waiting.Load() == goroutines && proxy.Subscribers() > 0, nil
		}),
		awaitWaiters(ctx, mu.Inspect, 1),
		pause(ctx, st.round/4),
	); err == nil {
		got, err = countCalls(ctx, st, proxy)
	}
	cancel()
	return got, errors.Join(group.Wait(), err)
}

func countCalls(ctx context.Context, st *stage, proxy *faultproxy.Proxy) (got sample, err error) {
	got.usage, err = st.meter(ctx, func() error {
		began := time.Now()
		scripts, commands := proxy.Count(faultproxy.Script()), proxy.Count(faultproxy.Any())
		err := pause(ctx, st.round)
		elapsed := time.Since(began).Seconds()
		got.cycles = scripts.Fired()
		got.values = map[*metric]float64{
			subscribers:  float64(proxy.Subscribers()),
			scriptRate:   float64(got.cycles) / elapsed,
			commandsRate: float64(commands.Fired()) / elapsed,
		}
		return err
	})
	return got, err
}
