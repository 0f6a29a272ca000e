package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// arrivals is an open loop: callers come at random times, however many are
// waiting already, and each makes one cycle or gives up.
type arrivals struct {
	perSecond    float64
	warm, window time.Duration // only the window is counted
	work         time.Duration
	deadline     time.Duration // of each caller's context; 0 is none
	names        naming
	room         room
}

// A room says who may hold a lock together.
type room struct {
	size   int                   // 0 is 1
	weight func(name string) int // nil is 1 for all
	// endsWithContext is for a library that lets go of a held lock when its context ends.
	endsWithContext bool
}

// A tally is what the callers of one open loop have done.
type tally struct {
	arrivals
	from, until time.Time

	mu                       sync.Mutex // guards what follows
	holders                  map[*caller]struct{}
	good, overlaps, failures int
	failure                  error
}

type caller struct {
	weight int
	due    time.Time // zero without a deadline
}

func (c *caller) late(now time.Time) bool { return !c.due.IsZero() && !now.Before(c.due) }

// play returns the arrivals and the useful holds per second of the window. The
// sample has the failures other than running out of patience.
func (a arrivals) play(ctx context.Context, cycles []cycle) (offered, good float64, _ sample, _ error) {
	callers, cancel := context.WithCancel(ctx)
	defer cancel()
	next := time.Now()
	t := &tally{arrivals: a, from: next.Add(a.warm), until: next.Add(a.warm + a.window), holders: map[*caller]struct{}{}}
	random, names := rand.New(rand.NewPCG(1, 0)), a.names(0)
	var all sync.WaitGroup
	for now := next; now.Before(t.until) && ctx.Err() == nil; now = time.Now() {
		if now.Before(next) {
			time.Sleep(min(next.Sub(now), t.until.Sub(now)))
			continue
		}
		if now.After(t.from) {
			offered++
		}
		name, _ := names()
		cycle := cycles[random.IntN(len(cycles))]
		all.Go(func() { t.call(callers, cycle, name) })
		next = next.Add(time.Duration(random.ExpFloat64() / a.perSecond * float64(time.Second)))
	}
	cancel()
	if err := cmp.Or(join(&all), ctx.Err()); err != nil {
		return 0, 0, sample{}, err
	}
	if t.overlaps > 0 {
		return 0, 0, sample{}, fmt.Errorf("%w %d times", errOverlap, t.overlaps)
	}
	window := a.window.Seconds()
	return offered / window, float64(t.good) / window, sample{failures: t.failures, failure: t.failure}, nil
}

func (t *tally) call(ctx context.Context, cycle cycle, name string) {
	c := &caller{weight: 1}
	if t.room.weight != nil {
		c.weight = t.room.weight(name)
	}
	if t.deadline > 0 {
		c.due = time.Now().Add(t.deadline)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, c.due)
		defer cancel()
	}
	var finished time.Time
	err := cycle(ctx, name, func() {
		if t.enter(c) {
			occupy(t.work)
			finished = t.leave(c)
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	switch now := time.Now(); {
	case err == nil:
		if finished.After(t.from) && finished.Before(t.until) && !c.late(finished) {
			t.good++
		}
	case now.Before(t.until) && !c.late(now) && !busy(err):
		t.failures++
		t.failure = cmp.Or(t.failure, err)
	}
}

// enter reports false for a caller whose time is up, who would not start its work.
func (t *tally) enter(c *caller) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if c.late(now) || !now.Before(t.until) {
		return false
	}
	taken := c.weight
	for other := range t.holders {
		if !t.room.endsWithContext || !other.late(now) {
			taken += other.weight
		}
	}
	if taken > max(t.room.size, 1) {
		t.overlaps++
	}
	t.holders[c] = struct{}{}
	return true
}

func (t *tally) leave(c *caller) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.holders, c)
	return time.Now()
}
