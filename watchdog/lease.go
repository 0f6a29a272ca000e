package watchdog

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

const never = time.Duration(math.MaxInt64)

// A Term is one confirmed grant or renewal.
type Term struct {
	// Sent is when the request left. The grantor's clock started no earlier.
	Sent time.Time
	// Length is the time that was granted.
	Length time.Duration
	// Final says that no renewal is to follow.
	Final bool
}

// Margin is the end of the term that the holder does not rely on: 1% for
// clocks that run at different rates, and 2 ms for their resolution.
func (t Term) Margin() time.Duration { return t.Length/100 + 2*time.Millisecond }

// Until is when the holder must stop relying on the term.
func (t Term) Until() time.Time { return t.Sent.Add(t.Length - t.Margin()) }

// Passed reports whether the deadline has passed by the monotonic clock or by
// the wall clock. The first stands still while a machine is suspended, and the
// second can be set back.
func Passed(deadline time.Time) bool {
	now := time.Now()
	return !now.Before(deadline) || now.UnixNano() >= deadline.UnixNano()
}

// A Lease is the validity of one grant. The zero value is invalid until a
// Watchdog starts it. It must not be copied.
type Lease struct {
	monotonic atomic.Int64 // end of validity, on the monotonic clock
	wall      atomic.Int64 // the same instant, in Unix nanoseconds

	// Guarded by the Watchdog's mutex.
	watchdog       *Watchdog
	holder         Holder // nil unless it is watched
	renewAt, retry time.Duration
	timer          alarm.Timer
}

// Valid reads the clocks, as [Passed] does, and reports whether the lease
// still holds. It needs no timer to have fired.
func (l *Lease) Valid() bool { return l.validAt(time.Now()) }

// Until returns when the lease ends unless it is renewed.
func (l *Lease) Until() time.Time {
	now := time.Now()
	return now.Add(l.left(now))
}

func (l *Lease) validAt(now time.Time) bool { return l.left(now) > 0 }

func (l *Lease) left(now time.Time) time.Duration {
	return min(l.end()-alarm.At(now), time.Duration(l.wall.Load()-now.UnixNano()))
}

func (l *Lease) end() time.Duration { return time.Duration(l.monotonic.Load()) }

func (l *Lease) begin(t Term) {
	until := t.Until()
	l.monotonic.Store(int64(alarm.At(until)))
	l.wall.Store(until.UnixNano())
	l.retry = min(max(t.Length/10, time.Millisecond), time.Second)
	l.renewAt = never
	if !t.Final {
		// Rounding down makes leases of one length fall due together, so that
		// their holders can share a request.
		at, step := t.Sent.Add(t.Length/3), max(t.Length/30, 1)
		l.renewAt = alarm.At(at) - time.Duration(at.UnixNano())%step
	}
}
