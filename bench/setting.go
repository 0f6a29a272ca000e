package main

import (
	"context"
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

// describe returns what a reader needs to repeat the run, a line for each subject.
func describe(ctx context.Context, env *testenv.Env, s settings, args []string) ([]string, error) {
	st, err := newStage(ctx, env, nil)
	if err != nil {
		return nil, err
	}
	defer st.close()
	info, err := st.primaries[0].Info(ctx, "server")
	if err != nil {
		return nil, err
	}
	server := "Redis " + info["redis_version"]
	if version, ok := info["valkey_version"]; ok {
		server = "Valkey " + version
	}
	near, distant, err := pingTimes(ctx, st)
	if err != nil {
		return nil, err
	}
	link := fmt.Sprintf("Links: a PING takes %s, and %s when far, through a proxy that adds %v each way.", seconds(near), seconds(distant), farDelay)
	if want := 2 * farDelay.Seconds(); distant < want {
		return nil, fmt.Errorf("a far PING took only %s", seconds(distant))
	} else if distant-near > 1.25*want {
		link += " That is over a quarter too slow, so the far rows are not to be trusted."
	}
	rounds := fmt.Sprintf("Rounds: %d, interleaved, of %v in a main row. Figures are medians, and a peer's is that of its best configuration.", s.rounds, s.round)
	if s.overload {
		rounds = fmt.Sprintf("Rounds: %d. A goodput caller's patience is %v. A peer's figure at each load is that of its best configuration there.", s.rounds, s.round)
	}
	return []string{
		"Command: `" + shellescape.QuoteCommand(append([]string{"go", "run", "."}, args...)) + "` in `bench/`.",
		"Hardware: " + hardware(ctx) + ", shared by the clients, the proxy and the servers.",
		"Versions: " + strings.Join(append([]string{runtime.Version(), server}, moduleVersions()...), ", ") + ".",
		link,
		rounds,
	}, nil
}

// pingTimes returns the median seconds of a PING, directly and over a far link.
func pingTimes(ctx context.Context, st *stage) (near, distant float64, err error) {
	var undo closers
	defer undo.close()
	diverted := st.route()
	proxy, err := diverted.divert(farDelay)
	if err != nil {
		return 0, 0, err
	}
	defer proxy.Close()
	var medians []float64
	for _, r := range []route{st.route(), diverted} {
		rdb, took := r.dial(&undo, 0)[0], make([]float64, 101)
		for i := range took {
			began := time.Now()
			if err := rdb.Ping(ctx).Err(); err != nil {
				return 0, 0, err
			}
			took[i] = time.Since(began).Seconds()
		}
		medians = append(medians, median(took))
	}
	return medians[0], medians[1], nil
}

// hardware leaves out what the system will not tell.
func hardware(ctx context.Context) string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	if cpus, _ := cpu.InfoWithContext(ctx); len(cpus) > 0 && cpus[0].ModelName != "" {
		text += " of " + cpus[0].ModelName
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		text += ", " + humanize.IBytes(memory.Total)
	}
	return text
}

func moduleVersions() []string {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return nil
	}
	var versions []string
	for _, module := range build.Deps {
		major, _, _ := strings.Cut(module.Version, ".")
		name := path.Base(strings.TrimSuffix(module.Path, "/"+major))
		if slices.Contains([]string{"go-redis", libRedsync, libRedislock, "rueidis", libRedisRate}, name) {
			versions = append(versions, name+" "+module.Version)
		}
	}
	return versions
}
