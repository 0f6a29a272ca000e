package transport

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
)

const (
	// width is the number of groups in flight: Redis runs one while the callers
	// of the other are being served.
	width = 2
	// spareLanes more may leave while a Handover waits. It would otherwise wait for the calls
	// of the very crowd that waits for it, and a lock would serve fewer the more it is wanted.
	spareLanes = 2
	// A group that has been in flight for firstStall no longer counts towards
	// width, so that one stuck connection delays nobody else. The time doubles
	// as stalled groups pile up, to spare the connection pool.
	firstStall = 4 * time.Millisecond
	lastStall  = 250 * time.Millisecond
	// A group that is overdue by suspectAfter may be on a dead connection.
	suspectAfter = 250 * time.Millisecond
	// idleFor is how long a goroutine waits for more calls.
	idleFor = 500 * time.Millisecond
)

// lanes is the group commit: a queue of calls, and the goroutines that take
// them off it. A lone call leaves at once, and calls that find every lane busy
// leave together.
type lanes struct {
	t *Transport
	// run finishes the calls or hands them on, and reports whether Redis ran them.
	run func([]*Call) bool
	// suspect is called once for each group that is overdue, and must not block.
	suspect func()
	// waits is set while the groups may wait for replicas.
	waits   atomic.Bool
	latency latency

	mu       sync.Mutex // guards the fields below and those of each lane
	queue    queue
	window   window
	busy     []*lane
	idle     []*lane
	stalled  int       // busy lanes that do not count towards width
	starting bool      // a lane is on its way to the queue
	progress time.Time // when the last group that has come back was sent
	timer    *time.Timer
	due      time.Time // of the timer; zero if it is not set
}

type lane struct {
	wake               chan bool // false ends the goroutine
	calls              []*Call
	since              time.Time // when it took its calls, or went idle
	renews             bool      // it has passed a full window
	stalled, suspected bool
}

func (l *lanes) push(c *Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.push(c)
	c.lanes.Store(l)
	if l.t.backlog.Add(1); l.queue.len == 1 || c.Priority >= Handover && l.queue.list(c.Priority).len == 1 {
		l.dispatch()
	}
}

// dequeue takes c out of the queue that it is in, and reports whether there was one.
func (c *Call) dequeue() bool {
	l := c.lanes.Load()
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.lanes.Load() != l {
		return false
	}
	l.queue.remove(c)
	l.disown(c)
	return true
}

// disown follows the removal of calls from the queue.
func (l *lanes) disown(calls ...*Call) {
	for _, c := range calls {
		c.lanes.Store(nil)
	}
	l.t.backlog.Add(-int64(len(calls)))
}

// take needs the mutex.
func (l *lanes) take(room int, least Priority, now time.Time) (group, expired []*Call) {
	// The link's time is steady, but the wait inside a busy server can well treble.
	latency := l.latency.generous()
	group, expired = l.queue.take(room, least, alarm.At(now), latency+2*max(latency-l.window.link*5/4, 0))
	l.disown(group...)
	l.disown(expired...)
	return group, expired
}

// dispatch sees to it that waiting calls will be taken: by a lane that starts
// now, or when one comes back or stalls.
func (l *lanes) dispatch() {
	switch {
	case l.queue.len+len(l.busy) == 0 && l.timer != nil && l.t.closed.Load():
		l.timer.Stop() // or it would keep the client in memory
		l.due = time.Time{}
	case l.queue.len == 0 || l.starting:
	case len(l.busy) > 0 && l.opening().room == 0:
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
		for o := l.opening(); o.room > 0; o = l.opening() {
			l.carry(me, o)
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
func (l *lanes) carry(me *lane, o opening) {
	if me.since = time.Now(); len(l.busy) == 0 {
		l.latency.forgetBefore(me.since.Add(-idleFor))
	}
	calls, expired := l.take(o.room, o.least, me.since)
	me.calls, me.renews = calls, o.least == Renewal
	// Only a group that has been overtaken is sure not to be in this one's way.
	alone := o.ahead == 0 && !slices.ContainsFunc(l.busy, func(b *lane) bool { return !b.since.Before(l.progress) })
	trip := trip{calls: len(calls), ahead: o.ahead, alone: alone, full: l.queue.len > 0, passes: me.renews}
	l.window.leave(&trip, me.since)
	l.busy = append(l.busy, me)
	l.arm(me.since, l.overdueAfter())
	l.dispatch()
	l.mu.Unlock()

	if len(expired) > 0 {
		l.t.finishAll(expired, Result{Err: errBacklog, Unsent: true})
	}
	answered := len(calls) > 0 && l.run(calls)
	took := time.Since(me.since)
	if len(calls) > 1 {
		runtime.Gosched() // the callers just served are about to call again
	}

	l.mu.Lock()
	l.busy = slices.DeleteFunc(l.busy, func(other *lane) bool { return other == me })
	if me.stalled {
		l.stalled--
	}
	for _, b := range l.busy {
		trip.behind += len(b.calls)
	}
	if l.window.comeBack(trip, me.since, answered) {
		l.window.note(trip, took, l.t.timeout()/2)
		l.latency.note(me.since)
	}
	if len(calls) > 0 && me.since.After(l.progress) {
		l.progress = me.since
	}
	me.calls, me.stalled, me.suspected = nil, false, false
}

var errBacklog = errs.Overloaded("too many calls were waiting to be sent for this one to be answered in time")

func (l *lanes) overdueAfter() time.Duration {
	after := suspectAfter + 4*l.latency.generous() // a new connection takes several round trips
	if l.waits.Load() {
		after += health.MaxAckWait
	}
	return min(after, l.t.timeout())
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
	stallAfter, overdueAfter, overdue := l.stallAfter(), l.overdueAfter(), false
	for _, b := range l.busy {
		age := now.Sub(b.since)
		if !b.stalled && age >= stallAfter {
			b.stalled = true
			l.stalled++
		}
		if age < overdueAfter {
			l.arm(now, overdueAfter-age)
		} else if !b.suspected {
			b.suspected, overdue = true, true
		}
		if age < l.t.timeout() {
			l.arm(now, l.t.timeout()-age)
			continue
		}
		if len(b.calls) == 0 {
			continue
		}
		if l.progress.Before(b.since) {
			// Nothing sent since has come back either, so the queue would only grow.
			rest, _ := l.take(l.queue.len, Background, now)
			unsent = append(unsent, rest...)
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

	if overdue {
		l.suspect()
	}
	if len(unanswered) > 0 {
		r := l.t.failure(errs.ErrTimeout)
		l.t.finishAll(unanswered, r)
		l.t.finishAll(unsent, r.unsent())
	}
}
