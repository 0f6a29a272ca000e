package main

import (
	"context"
	"time"
)

var (
	lockTime      = &metric{name: "Lock", format: seconds}
	unlockTime    = &metric{name: "Unlock", format: seconds}
	longestScript = &metric{name: "longest script", format: seconds}
)

func bulkRow() row {
	return row{
		name: "multilock-10000", title: "multilock of 10,000 free names",
		runs: []run{{libKeyhold, libKeyhold, measureBulk}},
		goals: []goal{
			{metric: lockTime, target: 0.250},
			{metric: unlockTime, target: noTarget},
			{metric: longestScript, target: 0.005},
		},
	}
}

func measureBulk(ctx context.Context, st *stage) (sample, error) {
	var undo closers
	defer undo.close()
	clients, err := st.route().keyholds(&undo)
	if err != nil {
		return sample{}, err
	}
	if err := multilocks(10)(clients, "first").Do(ctx, func(context.Context) error { return nil }); err != nil {
		return sample{}, err
	}

	got := sample{cycles: 1, values: map[*metric]float64{}}
	got.values[longestScript], err = st.slowestScript(ctx, 100*time.Microsecond, func() (err error) {
		got.usage, err = st.meter(ctx, func() error {
			began := time.Now()
			hold, err := multilocks(10_000)(clients, "lock:item").Lock(ctx)
			if err != nil {
				return err
			}
			locked := time.Now()
			err = hold.Unlock()
			got.values[lockTime], got.values[unlockTime] = locked.Sub(began).Seconds(), time.Since(locked).Seconds()
			return err
		})
		return err
	})
	return got, err
}
