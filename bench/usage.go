package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what this process and the primaries have spent.
type usage struct {
	goCPU, redisCPU float64 // seconds; the first includes a proxy, if there is one
	allocs, bytes   float64
	commands        map[string]commandUsage
}

type commandUsage struct{ calls, microseconds float64 }

// add adds other to u, times factor.
func (u *usage) add(other usage, factor float64) {
	u.goCPU += factor * other.goCPU
	u.redisCPU += factor * other.redisCPU
	u.allocs += factor * other.allocs
	u.bytes += factor * other.bytes
	if u.commands == nil {
		u.commands = map[string]commandUsage{}
	}
	for name, c := range other.commands {
		sum := u.commands[name]
		u.commands[name] = commandUsage{sum.calls + factor*c.calls, sum.microseconds + factor*c.microseconds}
	}
}

// meter returns what was spent while f ran, and profiles it if the run is to be.
func (st *stage) meter(ctx context.Context, f func() error) (usage, error) {
	before, err := st.spent(ctx)
	if err != nil {
		return usage{}, err
	}
	stop, err := st.profile.start()
	if err != nil {
		return usage{}, err
	}
	err = f()
	after, readErr := st.spent(ctx)
	after.add(before, -1)
	return after, errors.Join(err, readErr, stop())
}

func (st *stage) spent(ctx context.Context) (usage, error) {
	var total usage
	for _, server := range st.primaries {
		info, err := server.Info(ctx, "all")
		if err != nil {
			return total, err
		}
		own, err := parseUsage(info)
		if err != nil {
			return total, fmt.Errorf("reading INFO: %w", err)
		}
		total.add(own, 1)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	total.allocs, total.bytes = float64(memory.Mallocs), float64(memory.TotalAlloc)
	var self unix.Rusage
	err := unix.Getrusage(unix.RUSAGE_SELF, &self)
	total.goCPU = time.Duration(self.Utime.Nano() + self.Stime.Nano()).Seconds()
	return total, err
}

func parseUsage(info map[string]string) (usage, error) {
	user, userErr := strconv.ParseFloat(info["used_cpu_user"], 64)
	system, systemErr := strconv.ParseFloat(info["used_cpu_sys"], 64)
	u := usage{redisCPU: user + system, commands: map[string]commandUsage{}}
	for field, value := range info {
		if name, ok := strings.CutPrefix(field, "cmdstat_"); ok {
			var c commandUsage
			if _, err := fmt.Sscanf(value, "calls=%f,usec=%f", &c.calls, &c.microseconds); err != nil {
				return u, fmt.Errorf("%s: %w", field, err)
			}
			u.commands[name] = c
		}
	}
	return u, errors.Join(userErr, systemErr)
}
