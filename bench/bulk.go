package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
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
	// Quicker scripts are not logged, and are reported as taking this long.
	const threshold = 100 * time.Microsecond
	var undo closers
	defer undo.close()
	clients, err := st.route().keyholds(&undo)
	if err != nil {
		return sample{}, err
	}
	admin := st.primaries[0].Admin()
	if err := errors.Join(
		multilocks(10)(clients, "first").Do(ctx, func(context.Context) error { return nil }),
		admin.ConfigSet(ctx, "slowlog-log-slower-than", strconv.FormatInt(threshold.Microseconds(), 10)).Err(),
		admin.ConfigSet(ctx, "slowlog-max-len", "100000").Err(),
		admin.Do(ctx, "slowlog", "reset").Err(),
	); err != nil {
		return sample{}, err
	}

	got := sample{cycles: 1, values: map[*metric]float64{}}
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
	if err != nil {
		return got, err
	}

	entries, err := admin.SlowLogGet(ctx, -1).Result()
	longest := threshold
	for _, entry := range entries {
		if strings.HasPrefix(strings.ToLower(entry.Args[0]), "eval") {
			longest = max(longest, entry.Duration)
		}
	}
	got.values[longestScript] = longest.Seconds()
	return got, err
}
