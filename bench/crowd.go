package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

var errOverlap = errors.New("holders overlapped")

// The phases of a crowd.
const (
	warming int32 = iota
	counting
	stopped
)

// A crowd is the goroutines of a load, at work.
type crowd struct {
	load
	workers  []*worker
	seats    []seat
	phase    atomic.Int32
	overlaps atomic.Int64
	cancel   context.CancelFunc
	running  sync.WaitGroup

	// Set before phase becomes counting and stopped.
	from, until time.Time
}

// A seat counts the holders of one name, on a cache line of its own.
type seat struct {
	holders atomic.Int32
	_       [60]byte
}

// A worker is one goroutine, which alone touches it until the crowd is done.
type worker struct {
	*crowd
	seat    *seat
	since   time.Time // when the present wait began; a failed call does not end it
	entered bool

	cycles, failures, jobs int
	failure                error
	worst, worked          time.Duration
}

func startCrowd(l load, cycles []cycle) *crowd {
	ctx, cancel := context.WithCancel(context.Background())
	c := &crowd{load: l, seats: make([]seat, max(seats, l.goroutines)), cancel: cancel}
	for i := range l.goroutines {
		w := &worker{crowd: c}
		c.workers = append(c.workers, w)
		c.running.Go(func() { w.loop(ctx, l.contexts.apply(cycles[i%len(cycles)]), l.names(i)) })
	}
	return c
}

func (kind contexts) apply(next cycle) cycle {
	if kind != perCycle {
		return next
	}
	return func(ctx context.Context, name string, work func()) error {
		ctx, cancel := context.WithTimeout(ctx, 2*lease)
		defer cancel()
		return next(ctx, name, work)
	}
}

func (w *worker) loop(ctx context.Context, cycle cycle, next func() (string, int)) {
	switch w.contexts {
	case plain:
		ctx = context.Background()
	case perWorker:
		own, cancel := context.WithCancel(ctx)
		defer cancel()
		ctx = own
	}
	hold := w.hold
	for w.since = time.Now(); ; {
		name, seat := next()
		w.seat, w.entered = &w.seats[seat], false
		err := cycle(ctx, name, hold)
		switch phase := w.phase.Load(); {
		case phase == stopped:
			if !w.entered {
				w.worst = max(w.worst, w.until.Sub(w.since))
			}
			return
		case err != nil:
			w.failures++
			w.failure = cmp.Or(w.failure, err)
		case phase == counting && w.entered:
			w.cycles++
		}
		if w.entered {
			w.since = time.Now()
		}
	}
}

// hold is the critical section.
func (w *worker) hold() {
	var others int32
	if !w.shared {
		others = w.seat.holders.Add(1) - 1
		defer w.seat.holders.Add(-1)
	}
	phase := w.phase.Load()
	if phase == stopped {
		return // rueidislock lets go of a held lock when its context is cancelled
	}
	if w.entered = true; others > 0 {
		w.overlaps.Add(1)
	}
	if phase == warming {
		// With no work a hold lasts nanoseconds. Giving way, while nothing is
		// timed, lets a second holder show itself.
		runtime.Gosched()
		occupy(w.work)
		return
	}
	began := time.Now()
	w.worst = max(w.worst, began.Sub(w.since))
	if w.work > 0 {
		occupy(w.work)
		w.worked += time.Since(began)
		w.jobs++
	}
}

// count counts cycles until wait returns.
func (c *crowd) count(wait func() error) error {
	c.from = time.Now()
	c.phase.Store(counting)
	err := wait()
	c.until = time.Now()
	c.phase.Store(stopped)
	return err
}

func (c *crowd) stop() {
	c.phase.Store(stopped)
	c.cancel()
}

// finish ends the waits and adds up the workers' figures.
func (c *crowd) finish() (sample, error) {
	c.stop()
	if err := join(&c.running); err != nil {
		return sample{}, err
	}
	if n := c.overlaps.Load(); n > 0 {
		return sample{}, fmt.Errorf("%w %d times", errOverlap, n)
	}
	var got sample
	var worst, worked time.Duration
	var jobs int
	for _, w := range c.workers {
		got.cycles += w.cycles
		got.failures += w.failures
		got.failure = cmp.Or(got.failure, w.failure)
		worst, worked, jobs = max(worst, w.worst), worked+w.worked, jobs+w.jobs
	}
	speed := float64(got.cycles) / c.until.Sub(c.from).Seconds()
	got.values = map[*metric]float64{
		rate:      speed,
		worstWait: worst.Seconds(),
		period:    1 / speed,
		latency:   float64(c.goroutines) / speed, // each goroutine is always in one cycle
	}
	if jobs > 0 {
		got.values[workTime] = worked.Seconds() / float64(jobs)
	}
	return got, nil
}
