package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"
)

// slowestScript returns the seconds of the longest script that the first server
// ran during f, by its SLOWLOG. Scripts that are quicker than threshold are not
// logged, and are reported as taking that long.
func (st *stage) slowestScript(ctx context.Context, threshold time.Duration, f func() error) (float64, error) {
	admin := st.primaries[0].Admin()
	if err := errors.Join(
		admin.ConfigSet(ctx, "slowlog-log-slower-than", strconv.FormatInt(threshold.Microseconds(), 10)).Err(),
		admin.ConfigSet(ctx, "slowlog-max-len", "100000").Err(),
		admin.Do(ctx, "slowlog", "reset").Err(),
	); err != nil {
		return 0, err
	}
	if err := f(); err != nil {
		return 0, err
	}
	entries, err := admin.SlowLogGet(ctx, -1).Result()
	longest := threshold
	for _, entry := range entries {
		if strings.HasPrefix(strings.ToLower(entry.Args[0]), "eval") {
			longest = max(longest, entry.Duration)
		}
	}
	return longest.Seconds(), err
}
