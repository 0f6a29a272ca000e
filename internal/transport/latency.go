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
	recent [7]time.Duration
	trips  int
}

// note records a round trip that was answered.
func (l *latency) note(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.recent[(l.trips+len(l.recent)-1)%len(l.recent)]
	l.recent[l.trips%len(l.recent)] = took
	l.trips++
	sorted, n := l.recent, min(l.trips, len(l.recent))
	slices.Sort(sorted[:n])
	// The median ignores a stray slow trip, and two quick ones show that a stall is over.
	l.usual.Store(int64(min(sorted[(n-1)/2], 2*max(before, took))))
}

// Latency returns a little more than a round trip has lately taken, or 0 before the first.
func (t *Transport) Latency() time.Duration { return time.Duration(t.latency.usual.Load()) * 5 / 4 }
