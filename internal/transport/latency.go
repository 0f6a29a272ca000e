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

// note records a round trip that has just been answered. Those that overlap count once,
// or one stall would fill the record.
func (l *latency) note(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if sent.Before(l.lastAt) {
		return
	}
	l.lastAt = time.Now()
	took := l.lastAt.Sub(sent)
	l.recent[l.trips%len(l.recent)] = took
	l.trips++
	sorted, n := l.recent, min(l.trips, len(l.recent))
	slices.Sort(sorted[:n])
	l.usual.Store(int64(sorted[(n-1)/2])) // the median ignores a stall
}

// Latency returns a little more than a round trip has lately taken, or 0 before the first.
func (t *Transport) Latency() time.Duration { return time.Duration(t.latency.usual.Load()) * 5 / 4 }
