package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// latency is what the latest round trips took. It is safe for concurrent use.
type latency struct {
	usual atomic.Int64

	mu     sync.Mutex // guards the fields below
	recent [3]time.Duration
	trips  int
	lastAt time.Time
}

// note records a round trip that has just been answered. Those that end together count
// once, or one stall would fill the record.
func (l *latency) note(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	took := now.Sub(sent)
	if now.Sub(l.lastAt) < took/4 {
		return
	}
	l.lastAt = now
	l.recent[l.trips%len(l.recent)] = took
	l.trips++
	sorted, n := l.recent, min(l.trips, len(l.recent))
	slices.Sort(sorted[:n])
	l.usual.Store(int64(sorted[(n-1)/2])) // the median ignores a stall
}

// forgetBefore starts afresh if no trip has ended since. It then takes two to set a time.
func (l *latency) forgetBefore(t time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastAt.Before(t) {
		l.recent[0], l.trips = 0, 1
		l.usual.Store(0)
	}
}

func (l *latency) generous() time.Duration { return time.Duration(l.usual.Load()) * 5 / 4 }

// Latency returns a little more than a round trip has lately taken, or 0 before the first.
func (t *Transport) Latency() time.Duration { return t.latency.generous() }
