package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// lightTrip is the most calls of a round trip whose time is the link's, and not their own.
const lightTrip = 16

// latency is what the latest round trips took. It is safe for concurrent use.
type latency struct {
	usual atomic.Int64 // under the present load
	link  atomic.Int64 // without the time that Redis and this process spend on the calls

	mu     sync.Mutex // guards the fields below
	recent [7]time.Duration
	trips  int
}

// note records a round trip that was answered.
func (l *latency) note(took time.Duration, calls int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent[l.trips%len(l.recent)] = took
	l.trips++
	sorted, n := l.recent, min(l.trips, len(l.recent))
	slices.Sort(sorted[:n])
	// The median ignores a stray slow trip, and one quick trip shows that a stall is over.
	l.usual.Store(int64(min(sorted[(n-1)/2], 2*took)))
	if calls <= lightTrip || int64(took) < l.link.Load() {
		l.link.Store(int64(took))
	}
}

// Latency returns a little more than a round trip has lately taken, or 0 before the first.
func (t *Transport) Latency() time.Duration { return time.Duration(t.latency.usual.Load()) * 5 / 4 }
