// Package alarm serves any number of deadlines with one runtime timer. Timers
// that are due together ring in the order in which they were set.
package alarm

import (
	"container/heap"
	"math"
	"sync"
	"time"
)

var origin = time.Now()

// Now returns the monotonic clock, in a third of the space of a time.Time.
func Now() time.Duration { return time.Since(origin) }

// At returns t on the scale of [Now].
func At(t time.Time) time.Duration { return t.Sub(origin) }

// A Bell is rung with no mutex held, and must not block, since others wait behind it.
// One that is stopped or moved as it falls due may still ring.
type Bell interface{ Ring() }

// Func is a function as a Bell.
type Func func()

// Ring implements [Bell].
func (f Func) Ring() { f() }

// A Timer is one deadline on a [Clock]. It must not be copied while it is set.
type Timer struct {
	Bell     Bell
	due      time.Duration
	serial   uint32
	position int32 // in the heap, from 1; 0 while it is not set
}

// A Clock rings timers. The zero value is ready for concurrent use.
type Clock struct {
	mu     sync.Mutex // guards the fields below, and the unexported ones of its timers
	timers soonestFirst
	serial uint32
	wake   *time.Timer // nil while it is not running
	wakeAt time.Duration
}

// After runs f once d has passed.
func (c *Clock) After(d time.Duration, f func()) *Timer {
	t := &Timer{Bell: Func(f)}
	c.By(t, Now()+d)
	return t
}

// By sets t to ring at due, unless it is set to ring sooner.
func (c *Clock) By(t *Timer, due time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.position > 0 && t.due <= due {
		return
	}
	c.remove(t)
	t.due, t.serial, c.serial = due, c.serial, c.serial+1
	heap.Push(&c.timers, t)
	c.wakeBy(due)
}

// Stop does nothing if t is nil or not set. It leaves the runtime timer running: most
// timers are stopped long before they are due, and one idle firing is cheaper than a
// reset for each.
func (c *Clock) Stop(t *Timer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(t)
}

func (c *Clock) remove(t *Timer) {
	if t != nil && t.position > 0 {
		heap.Remove(&c.timers, int(t.position-1))
	}
}

// Sweep rings the timers that are due, and stops the runtime timer if no others are left.
func (c *Clock) Sweep() { c.ring(Now()) }

// Flush rings every timer now, so that none keeps the Clock's owner in memory.
func (c *Clock) Flush() { c.ring(math.MaxInt64) }

func (c *Clock) ring(now time.Duration) {
	var due []Bell
	c.mu.Lock()
	for len(c.timers) > 0 && c.timers[0].due <= now {
		due = append(due, heap.Pop(&c.timers).(*Timer).Bell)
	}
	if c.wake != nil {
		c.wake.Stop()
	}
	if c.wake = nil; len(c.timers) > 0 {
		c.wakeBy(c.timers[0].due)
	}
	c.mu.Unlock()
	for _, bell := range due {
		bell.Ring()
	}
}

func (c *Clock) wakeBy(due time.Duration) {
	if c.wake == nil {
		c.wake, c.wakeAt = time.AfterFunc(due-Now(), c.Sweep), due
	} else if due < c.wakeAt {
		c.wake.Reset(due - Now())
		c.wakeAt = due
	}
}

// soonestFirst is a container/heap.
type soonestFirst []*Timer

func (h soonestFirst) Len() int { return len(h) }

func (h soonestFirst) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].serial < h[j].serial
}

func (h soonestFirst) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = int32(i+1), int32(j+1)
}

func (h *soonestFirst) Push(x any) {
	*h = append(*h, x.(*Timer))
	x.(*Timer).position = int32(len(*h))
}

func (h *soonestFirst) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.position = nil, 0
	*h = (*h)[:last]
	return t
}
