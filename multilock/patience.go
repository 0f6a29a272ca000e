package multilock

import "time"

const (
	// shortestPatience, with two round trips, covers a member that is changing hands.
	shortestPatience = 25 * time.Millisecond
	// patienceGrowth bounds a patience by the time for which members have been held so far.
	// Otherwise an hour's wait with nothing held would earn an hour of holding.
	patienceGrowth = 8
)

// A holdingTime is the time for which one call has been holding members.
type holdingTime struct {
	first time.Time     // when it first held any
	since time.Time     // when it last began to; zero while it holds none
	past  time.Duration // in all, before that
}

func (t *holdingTime) begin() {
	if t.since.IsZero() {
		t.since = time.Now()
	}
	if t.first.IsZero() {
		t.first = t.since
	}
}

func (t *holdingTime) end(at time.Time) {
	if !t.since.IsZero() {
		t.past, t.since = t.past+at.Sub(t.since), time.Time{}
	}
}

// earned is the patience that the work so far is worth. It needs a member to be held.
func (t *holdingTime) earned() time.Duration {
	return min(time.Since(t.first), time.Since(t.since)+patienceGrowth*t.past)
}

// patience is how long to keep the members that are held, for one that does not move. It
// grows with each try, so it comes to outlast members that are never free together.
func (g *grant) patience() time.Duration { return g.leastPatience() + g.holding.earned() }

func (g *grant) leastPatience() time.Duration {
	var roundTrip time.Duration
	for _, c := range g.clients {
		roundTrip = max(roundTrip, c.Transport.Latency())
	}
	return shortestPatience + 2*roundTrip
}
