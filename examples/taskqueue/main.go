// Taskqueue has workers drain a list of tasks, a few at a time, and one of them
// crash half-way through a task. The leader puts that task back. It fails if a
// task is lost, or if too many run at once.
//
//	go run ./examples/taskqueue [-redis URL]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/latch"
)

const (
	workers  = 5
	tasks    = 40
	fatal    = "task-10" // kills the first worker that takes it
	duration = 20 * time.Millisecond
	ttl      = 3 * time.Second // how soon a crash is noticed
	batch    = "latch:tasks"
)

var errCrashed = errors.New("crashed")

func main() { stage.Main("taskqueue", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	fmt.Fprintf(out, "%d workers share %d tasks and %d permits, with a TTL of %v.\n", workers, tasks, permits, ttl)
	l, err := drain(ctx, env)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s crashed during %s.\nrequeued: %v\ndone: %d\nlost: %d\nmost at once: %d\n",
		l.crashed, fatal, l.requeued, len(l.done), tasks-len(l.done), l.peak)
	if len(l.done) != tasks || l.peak > permits || !slices.Contains(l.requeued, fatal) {
		return errors.New("a task was lost, or too many ran at once")
	}
	return nil
}

// A ledger is what happened, kept outside Redis so that it can be believed.
type ledger struct {
	mu            sync.Mutex // guards the rest
	done          map[string]bool
	requeued      []string
	crashed       string
	running, peak int
}

func (l *ledger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *ledger) perform(ctx context.Context, in stage.Instance, task string) error {
	l.update(func() { l.running++; l.peak = max(l.peak, l.running) })
	time.Sleep(duration)
	var dies bool
	l.update(func() {
		l.running--
		if dies = task == fatal && l.crashed == ""; dies {
			l.crashed = in.Name
		} else {
			l.done[task] = true
		}
	})
	if dies {
		in.Crash()
		return errCrashed
	}
	_, err := latch.New(in.Keyhold, batch).CountDownAs(ctx, task)
	return err
}

func drain(ctx context.Context, env *stage.Env) (*ledger, error) {
	l := &ledger{done: map[string]bool{}}
	started, err := env.Instances(workers+1, keyhold.WithTTL(ttl))
	if err != nil {
		return l, err
	}
	finished := latch.New(started[workers].Keyhold, batch)
	if _, err := finished.TrySetCount(ctx, tasks, 10*ttl); err != nil {
		return l, err
	}
	for i := range tasks {
		if err := env.Redis.RPush(ctx, worker{key: env.Key}.pending(), "task-"+strconv.Itoa(i+1)).Err(); err != nil {
			return l, err
		}
	}

	ctx, stop := context.WithCancelCause(ctx)
	var wg sync.WaitGroup
	for _, in := range started[:workers] {
		w := worker{
			Instance: in, key: env.Key,
			handle:   func(ctx context.Context, task string) error { return l.perform(ctx, in, task) },
			requeued: func(task string) { l.update(func() { l.requeued = append(l.requeued, task) }) },
		}
		for _, role := range []func(context.Context) error{w.work, w.supervise} {
			wg.Go(func() {
				err := role(ctx)
				l.update(func() {
					if l.crashed != in.Name {
						stop(err)
					}
				})
			})
		}
	}
	if err = finished.Wait(ctx); err != nil {
		err = errors.Join(err, context.Cause(ctx))
	}
	stop(nil)
	wg.Wait()
	return l, err
}
