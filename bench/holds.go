package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/rlock"
)

var (
	lostHolds       = &metric{name: "lost", format: number}
	heapPerHold     = &metric{name: "heap per hold", format: kibibytes}
	goroutinesAdded = &metric{name: "goroutines per 1,000 holds", format: number}
	renewalTrips    = &metric{name: "round trips per 100 renewals", format: number}
)

func holdsRow(n int, ttl time.Duration) row {
	return row{
		name: "holds", title: fmt.Sprintf("%s holds kept for three TTLs of %v", number(float64(n)), ttl), once: true,
		runs: []run{{libKeyhold, libKeyhold, func(ctx context.Context, st *stage) (sample, error) {
			return measureHolds(ctx, st, n, ttl, 3*ttl, 0)
		}}},
		goals: []goal{
			{metric: lostHolds, target: 0},
			{metric: heapPerHold, target: 1.5 * 1024},
			{metric: goroutinesAdded, target: 1},
			{metric: renewalTrips, target: 1},
		},
	}
}

// measureHolds keeps n holds for keep. A round trip takes trip longer meanwhile,
// but not while they are taken and unlocked.
func measureHolds(ctx context.Context, st *stage, n int, ttl, keep, trip time.Duration) (sample, error) {
	var undo closers
	defer undo.close()
	var trips tripCounter
	var renewals atomic.Int64
	r, setDelay := st.route(), func(time.Duration) {}
	if trip > 0 {
		proxy, err := r.divert(0)
		if err != nil {
			return sample{}, err
		}
		undo.add(func() { proxy.Close() })
		setDelay = proxy.SetDelay
	}
	rdb := r.dial(&undo, 0)[0]
	rdb.AddHook(&trips)
	client, err := keyhold.New(rdb, keyhold.WithTTL(ttl), keyhold.WithObserver(func(e keyhold.Event) {
		if e.Type == keyhold.EventRenewed {
			renewals.Add(1)
		}
	}))
	if err != nil {
		return sample{}, err
	}
	defer client.Close()

	names := partNames("lock:session", n)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	holds, err := takeAll(ctx, client, names)
	if err != nil {
		return sample{}, err
	}

	got := sample{values: map[*metric]float64{}}
	got.usage, err = st.meter(ctx, func() error {
		trips.Store(0)
		renewals.Store(0)
		setDelay(trip / 2)
		defer setDelay(0)
		err := pause(ctx, keep)
		got.cycles = int(renewals.Load())
		got.values[renewalTrips] = 100 * float64(trips.Load()) / float64(got.cycles)
		return err
	})
	if err != nil {
		return got, err
	}
	got.values[goroutinesAdded] = 1000 * float64(max(0, runtime.NumGoroutine()-goroutines)) / float64(n)
	got.values[heapPerHold] = (liveHeap() - heap) / float64(n)
	runtime.KeepAlive(names)

	got.values[lostHolds], err = unlockAll(holds)
	return got, err
}

func takeAll(ctx context.Context, c *keyhold.Client, names []string, opts ...keyhold.Option) ([]*keyhold.Hold, error) {
	holds := make([]*keyhold.Hold, len(names))
	return holds, inParallel(len(names), func(i int) (err error) {
		holds[i], err = rlock.New(c, names[i]).TryLock(ctx, opts...)
		return err
	})
}

// unlockAll returns how many of the holds were lost. Unlock reports a hold that
// Redis no longer has, as well as one known to be lost.
func unlockAll(holds []*keyhold.Hold) (float64, error) {
	var lost atomic.Int64
	err := inParallel(len(holds), func(i int) error {
		err := holds[i].Unlock()
		if errors.Is(err, keyhold.ErrLost) {
			lost.Add(1)
			return nil
		}
		return err
	})
	return float64(lost.Load()), err
}

// tripCounter is a go-redis hook that counts commands, a pipeline as one.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmds)
	}
}
