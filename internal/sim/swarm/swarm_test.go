package swarm

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	firstFlag     = flag.Uint64("first", 1, "the first seed")
	schedulesFlag = flag.Uint64("schedules", 0, "how many seeds to run; by default 1,000, and fewer under -short or -race")
	shardsFlag    = flag.Uint64("shards", uint64(runtime.GOMAXPROCS(0)), "how many processes to run them in")
	showFlag      = flag.Int("show", 3, "how many seeds to list for each check that fails")
	seedFlag      = flag.Uint64("seed", 0, "the seed for TestReplay")
)

const fullRun = 1000

func scheduleCount() uint64 {
	switch {
	case *schedulesFlag > 0:
		return *schedulesFlag
	case raceDetector() || testing.Short():
		return 50
	}
	return fullRun
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestSchedules(t *testing.T) {
	count, sum := scheduleCount(), newTotals()
	var shards sync.WaitGroup
	var cpu atomic.Int64
	for i := range *shardsFlag {
		from, to := count*i / *shardsFlag, count*(i+1) / *shardsFlag
		shards.Go(func() { cpu.Add(int64(runShard(t, *firstFlag+from, to-from, sum))) })
	}
	shards.Wait()
	each := time.Duration(cpu.Load()) / time.Duration(count)
	t.Logf("%d schedules from seed %d, at %v of CPU each; %d checks failed\n%s",
		sum.schedules, *firstFlag, each.Round(100*time.Microsecond), len(sum.failures), sum.table())
	for _, report := range sum.reports(*showFlag) {
		t.Error(report)
	}
	for _, name := range mustHappen() {
		if count >= fullRun && sum.counts[name] == 0 {
			t.Errorf("no schedule had %q", name)
		}
	}
}

// mustHappen names what a full run has to meet, or its passing would say little.
func mustHappen() []string {
	names := []string{"call: re-entry", "call: downgrade", "call: multilock", "call: multilock with a wrapper", "call: leader", "latch: Wait"}
	names = append(names, "call: stepped aside", "overload: crowd", "overload: slow server", "fault: "+poolFull.name)
	for _, l := range allLocks {
		for _, m := range l.modes {
			names = append(names, "hold: "+string(m))
		}
	}
	for _, kind := range slices.Concat(networkFaults, serverFaults, failovers, processFaults) {
		names = append(names, "fault: "+kind.name)
	}
	for _, kind := range badDays {
		names = append(names, "alone, with a long hold and a rival: "+kind.name)
	}
	return names
}

// The Go runtime orders the goroutines of one instant as it likes, so a seed may
// run in more than one way. TestReplay looks for a way that fails.
func TestReplay(t *testing.T) {
	if *seedFlag == 0 {
		t.Skip("it needs -seed")
	}
	const attempts = 30
	steady(t)
	var trace strings.Builder
	var result Result
	for i := 0; i < attempts && len(result.Violations) == 0; i++ {
		trace.Reset()
		result = runWatched(t, *seedFlag, &trace)
	}
	fmt.Print(trace.String())
	for _, v := range result.Violations {
		t.Errorf("%s: %s", v.Check, v.Detail)
	}
}

func TestSameSeedGivesSameTrace(t *testing.T) {
	if raceDetector() {
		t.Skip("the race detector shuffles goroutines on purpose")
	}
	steady(t)
	count, same := max(*schedulesFlag, 40), uint64(0)
	for seed := *firstFlag; seed < *firstFlag+count; seed++ {
		var first, second strings.Builder
		runWatched(t, seed, &first)
		runWatched(t, seed, &second)
		if difference := firstDifference(first.String(), second.String()); difference != "" {
			t.Logf("seed %d differs:\n%s", seed, difference)
		} else {
			same++
		}
	}
	t.Logf("%d of %d seeds gave the same trace twice", same, count)
	if same < count*3/4 {
		t.Error("too few seeds replay: look for a random draw, a map or a timer that does not follow from the seed")
	}
}

func firstDifference(a, b string) string {
	left, right := strings.Split(a+"(end)", "\n"), strings.Split(b+"(end)", "\n")
	for i := range min(len(left), len(right)) {
		if left[i] != right[i] {
			return left[i] + "\n" + right[i]
		}
	}
	return ""
}
