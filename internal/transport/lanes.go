package transport

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

const (
	// maxGroup bounds the calls of one round trip, and so the time of one script.
	maxGroup = 128
	// width is the number of groups in flight: Redis runs one while the callers
	// of the other are being served.
	width = 2
	// A group that has been in flight for firstStall no longer counts towards
	// width, so that one stuck connection delays nobody else. The time doubles
	// as stalled groups pile up, to spare the connection pool.
	firstStall = 4 * time.Millisecond
	lastStall  = 250 * time.Millisecond
	// idleFor is how long a goroutine waits for more calls.
	idleFor = 500 * time.Millisecond
)

// lanes is the group commit: a queue of calls, and the goroutines that take
// them off it. A lone call leaves at once, and calls that find every lane busy
// leave together.
type lanes struct {
	t   *Transport
	run func([]*Call)

	mu       sync.Mutex // guards the fields below and those of each lane
	queue    []*Call
	busy     []*lane
	idle     []*lane
	stalled  int       // busy lanes that do not count towards width
	starting bool      // a lane is on its way to the queue
	progress time.Time // when the last group that has come back was sent
	timer    *time.Timer
	due      time.Time // of the timer; zero if it is not set
}

type lane struct {
	wake    chan bool // false ends the goroutine
	calls   []*Call
	since   time.Time // when it took its calls, or went idle
	stalled bool
}

func (l *lanes) push(calls ...*Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := len(l.queue) == 0
	l.queue = append(l.queue, calls...)
	if first {
		l.dispatch()
	}
}

// dispatch sees to it that waiting calls will be taken: by a lane that starts
// now, or when one comes back or stalls.
func (l *lanes) dispatch() {
	switch {
	case len(l.queue)+len(l.busy) == 0 && l.timer != nil && l.t.closed.Load():
		l.timer.Stop() // or it would keep the client in memory
		l.due = time.Time{}
	case len(l.queue) == 0 || l.starting:
	case len(l.busy)-l.stalled >= width:
		l.arm(time.Now(), l.stallAfter())
	case len(l.idle) > 0:
		l.starting = true
		last := len(l.idle) - 1
		l.idle[last].wake <- true
		l.idle = l.idle[:last]
	default:
		l.starting = true
		go l.work(&lane{wake: make(chan bool, 1)})
	}
}

func (l *lanes) work(me *lane) {
	for awake := true; awake; awake = <-me.wake {
		l.mu.Lock()
		if len(l.busy) > 0 {
			// This is no lone call, so those that are ready to run may as well join it.
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		l.starting = false
		for len(l.queue) > 0 && len(l.busy)-l.stalled < width {
			l.carry(me)
		}
		if l.t.closed.Load() {
			me.wake <- false
		} else {
			me.since = time.Now()
			l.idle = append(l.idle, me)
			l.arm(me.since, idleFor)
		}
		l.dispatch()
		l.mu.Unlock()
	}
}

// carry runs the next group, with the mutex released meanwhile.
func (l *lanes) carry(me *lane) {
	n := min(len(l.queue), maxGroup)
	calls := l.queue[:n:n]
	if l.queue = l.queue[n:]; len(l.queue) == 0 {
		l.queue = nil
	}
	me.calls, me.since = calls, time.Now()
	l.busy = append(l.busy, me)
	l.arm(me.since, l.t.timeout())
	l.dispatch()
	l.mu.Unlock()

	l.run(calls)
	if n > 1 {
		runtime.Gosched() // the callers just served are about to call again
	}

	l.mu.Lock()
	l.busy = slices.DeleteFunc(l.busy, func(other *lane) bool { return other == me })
	if me.stalled {
		l.stalled--
	}
	if me.since.After(l.progress) {
		l.progress = me.since
	}
	me.calls, me.stalled = nil, false
}

func (l *lanes) stallAfter() time.Duration {
	return min(firstStall<<min(l.stalled/width, 8), lastStall)
}

// arm only ever brings the timer forward, so that a steady flow of calls does
// not reset it for each.
func (l *lanes) arm(now time.Time, after time.Duration) {
	due := now.Add(after)
	switch {
	case l.timer == nil:
		l.timer = time.AfterFunc(after, l.tick)
	case l.due.IsZero() || due.Before(l.due):
		l.timer.Reset(after)
	default:
		return
	}
	l.due = due
}

// tick marks stalled groups, fails those that are overdue, and ends idle lanes.
func (l *lanes) tick() {
	var unanswered, unsent []*Call
	l.mu.Lock()
	now := time.Now()
	l.due = time.Time{}
	stallAfter := l.stallAfter()
	for _, b := range l.busy {
		age := now.Sub(b.since)
		if !b.stalled && age >= stallAfter {
			b.stalled = true
			l.stalled++
		}
		if age < l.t.timeout() {
			l.arm(now, l.t.timeout()-age)
			continue
		}
		if b.calls == nil {
			continue
		}
		if l.progress.Before(b.since) {
			// Nothing sent since has come back either, so the queue would only grow.
			unsent, l.queue = append(unsent, l.queue...), nil
		}
		l.t.miss(b.since, errs.ErrTimeout)
		unanswered, b.calls = append(unanswered, b.calls...), nil
	}
	l.idle = slices.DeleteFunc(l.idle, func(i *lane) bool {
		if left := idleFor - now.Sub(i.since); left > 0 && !l.t.closed.Load() {
			l.arm(now, left)
			return false
		}
		i.wake <- false
		return true
	})
	l.dispatch()
	l.mu.Unlock()

	if len(unanswered) > 0 {
		r := l.t.failure(errs.ErrTimeout)
		l.t.finishAll(unanswered, r)
		l.t.finishAll(unsent, r.unsent())
	}
}
