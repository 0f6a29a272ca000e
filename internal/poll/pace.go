package poll

import (
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

const (
	// perSecond bounds the routine polls of one client. More would take Redis's time
	// from the calls that someone is waiting for.
	perSecond = 5000
	// From manyPollers on, routine polls fall due at multiples of bunchEvery, so that
	// they share round trips.
	manyPollers = 500
	bunchEvery  = 20 * time.Millisecond
)

// A Pace spreads out the polls of one client, so that any number of Pollers cost
// it a bounded number of calls. It is safe for concurrent use.
type Pace struct {
	clock   *alarm.Clock
	pollers atomic.Int64
}

// NewPace returns a Pace whose Pollers run on clock.
func NewPace(clock *alarm.Clock) *Pace { return &Pace{clock: clock} }

// Every returns the multiple of [Every] between routine polls, once so many more
// Pollers have started.
func (p *Pace) Every(more int) time.Duration {
	return Every * time.Duration(max((int(p.pollers.Load())+more+perSecond-1)/perSecond, 1))
}

// Deaf returns the time between polls while no message can be expected.
func (p *Pace) Deaf() time.Duration {
	return max(Deaf, time.Duration(p.pollers.Load())*time.Second/perSecond)
}

// due returns when a poll that is wanted in d is made.
func (p *Pace) due(d time.Duration) time.Duration {
	due := alarm.Now() + d
	if d > Deaf && p.pollers.Load() >= manyPollers {
		return due.Truncate(bunchEvery)
	}
	return due
}
