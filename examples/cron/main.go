// Cron runs a short job at each tick of a schedule, on several instances whose
// timers disagree. It fails unless each tick ran exactly once.
//
//	go run ./examples/cron [-redis URL]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/rlock"
)

const (
	instances = 4
	ticks     = 8
	period    = 150 * time.Millisecond
	jitter    = 100 * time.Millisecond // far longer than the job
	// lateness is the most by which an instance may ever be late for a tick.
	lateness = 5 * time.Minute
)

// runOnce runs job unless another instance has had this tick. A plain lock would
// be free again before a late timer fired, so MinHold keeps it. With the tick in
// the name, it can be kept for long without blocking the next tick.
func runOnce(ctx context.Context, kh *keyhold.Client, tick time.Time, job func(context.Context) error) error {
	mu := rlock.New(kh, "cron:report:"+strconv.FormatInt(tick.UnixMilli(), 10))
	err := mu.Do(ctx, job, keyhold.Wait(0), keyhold.MinHold(lateness))
	if errors.Is(err, keyhold.ErrBusy) {
		return nil
	}
	return err
}

func main() { stage.Main("cron", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	fmt.Fprintf(out, "%d instances tick every %v, each up to %v late.\n", instances, period, jitter)
	runners, err := schedule(ctx, env)
	if err != nil {
		return err
	}
	for tick, names := range runners {
		fmt.Fprintf(out, "tick %d ran on %v\n", tick+1, names)
		if len(names) != 1 {
			err = errors.Join(err, fmt.Errorf("tick %d ran %d times", tick+1, len(names)))
		}
	}
	return err
}

// schedule returns the instances that ran each tick.
func schedule(ctx context.Context, env *stage.Env) (runners [ticks][]string, err error) {
	started, err := env.Instances(instances)
	if err != nil {
		return runners, err
	}
	var mu sync.Mutex // guards runners
	first := time.Now().Truncate(period).Add(period)
	err = stage.Crowd(ctx, instances, func(ctx context.Context, i int) error {
		for n := range ticks {
			tick := first.Add(time.Duration(n) * period)
			time.Sleep(time.Until(tick) + rand.N(jitter))
			err := runOnce(ctx, started[i].Keyhold, tick, func(context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				runners[n] = append(runners[n], started[i].Name)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return runners, err
}
