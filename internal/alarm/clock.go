package alarm

import (
	"math"
	"slices"
	"sync"
	"time"
)

// A Timer is an alarm that runs a function.
type Timer = Alarm[func()]

// A Clock runs functions later. They run with no mutex held, and must not block,
// since others wait behind them. One that is stopped as it falls due may still run.
type Clock struct {
	mu       sync.Mutex // guards the schedule and its timers
	schedule Schedule[func()]
}

// NewClock returns a Clock with no timers.
func NewClock() *Clock {
	c := new(Clock)
	c.schedule.Wake = func() { c.run(Now()) }
	return c
}

// After runs f once d has passed.
func (c *Clock) After(d time.Duration, f func()) *Timer {
	t := &Timer{Value: f}
	c.Within(t, d)
	return t
}

// Within sets t to run in d, unless it is set to run sooner.
func (c *Clock) Within(t *Timer, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if due := Now() + d; !t.IsSet() || due < t.due {
		c.schedule.Set(t, due)
	}
}

// Stop does nothing if t is nil or not set.
func (c *Clock) Stop(t *Timer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t != nil {
		c.schedule.Remove(t)
	}
}

// Flush runs every function now, so that no timer keeps the Clock's owner in memory.
func (c *Clock) Flush() { c.run(math.MaxInt64) }

func (c *Clock) run(now time.Duration) {
	c.mu.Lock()
	due := slices.Collect(c.schedule.Due(now))
	c.mu.Unlock()
	for _, f := range due {
		f()
	}
}
