package swarm

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"
)

var shardFlag = flag.Bool("shard", false, "print each schedule's result as JSON; TestSchedules passes this to its own processes")

// TestShard is the body of the processes that TestSchedules starts.
func TestShard(t *testing.T) {
	if !*shardFlag {
		t.Skip("it runs only under TestSchedules")
	}
	steady(t)
	results := json.NewEncoder(os.Stdout)
	for seed := *firstFlag; seed < *firstFlag+*schedulesFlag; seed++ {
		if err := results.Encode(runWatched(t, seed, nil)); err != nil {
			t.Fatal(err)
		}
	}
}

// runShard runs a range of seeds in another process, and returns the CPU time
// that it took. A schedule that kills the process is a violation like any other.
func runShard(t *testing.T, first, count uint64, sum *totals) (cpu time.Duration) {
	for next, end := first, first+count; next < end; {
		shard := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestShard$", "-shard",
			fmt.Sprint("-first=", next), fmt.Sprint("-schedules=", end-next))
		var complaints, other strings.Builder
		shard.Stderr = &complaints
		output, err := shard.StdoutPipe()
		if err == nil {
			err = shard.Start()
		}
		if err != nil {
			t.Error(err)
			return cpu
		}
		lines := bufio.NewScanner(output)
		for lines.Buffer(nil, 1<<24); lines.Scan(); {
			var result Result
			if json.Unmarshal(lines.Bytes(), &result) != nil {
				other.WriteString(lines.Text() + "\n")
				continue
			}
			sum.add(result)
			next++
		}
		if err := shard.Wait(); err != nil {
			const shown = 4000
			detail := fmt.Sprintf("%v\n%.*s", err, shown, complaints.String()+other.String())
			sum.add(Result{Seed: next, Violations: []Violation{{"crash, hang or data race", detail}}})
			next++
		}
		cpu += shard.ProcessState.UserTime() + shard.ProcessState.SystemTime()
	}
	return cpu
}

// steady takes away what would make two runs of a seed differ: a second
// processor, and a garbage collection at an instant of its own choosing.
func steady(t *testing.T) {
	processors, percent := runtime.GOMAXPROCS(1), debug.SetGCPercent(-1)
	t.Cleanup(func() {
		runtime.GOMAXPROCS(processors)
		debug.SetGCPercent(percent)
	})
}

// runWatched runs a schedule under steady. It ends the process if the schedule
// hangs, as it does when goroutines deadlock on mutexes.
func runWatched(t *testing.T, seed uint64, trace io.Writer) Result {
	const collectEvery, hang = 4, 20 * time.Second
	if seed%collectEvery == 0 || trace != nil {
		runtime.GC()
	}
	watchdog := time.AfterFunc(hang, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d has not finished after %v", seed, hang))
	})
	defer watchdog.Stop()
	return Run(t, seed, trace)
}
