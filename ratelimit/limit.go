package ratelimit

import (
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// These bounds keep the script's arithmetic within a Lua number.
const (
	maxEvents = 1_000_000_000
	minPeriod = time.Millisecond
	maxRefill = 10 * 365 * 24 * time.Hour
)

// A Limit says how many events are allowed, and how the allowance comes back.
// It comes from [GCRA] or [Window]; the zero Limit is invalid.
//
// Redis stores what has been spent and not the Limit, so a name's numbers may
// change between calls. Its kind may not while its key exists.
type Limit struct {
	text  string // for the script
	burst int
	err   error
}

// GCRA allows events per period at an even pace, and up to burst of them at once
// after a quiet time. It is the token bucket of golang.org/x/time/rate.
//
// Events and burst are 1 to a billion. The period is at least a millisecond, and
// neither it nor the time to regain a whole burst is above ten years.
func GCRA(events int, period time.Duration, burst int) Limit {
	return newLimit("gcra", events, period, burst)
}

// Window allows events in each fixed window of the given period. A window opens
// with the first event after the last one closed, so up to twice the events can
// pass in a short time around that edge. Its bounds are those of [GCRA].
func Window(events int, period time.Duration) Limit {
	return newLimit("window", events, period, events)
}

func newLimit(kind string, events int, period time.Duration, burst int) Limit {
	switch {
	case events < 1 || events > maxEvents:
		return Limit{err: errs.Invalid("%d events are outside 1 to %d", events, maxEvents)}
	case burst < 1 || burst > maxEvents:
		return Limit{err: errs.Invalid("a burst of %d is outside 1 to %d", burst, maxEvents)}
	case period < minPeriod || period > maxRefill:
		return Limit{err: errs.Invalid("a period of %v is outside %v to ten years", period, minPeriod)}
	case float64(period)*float64(burst)/float64(events) > float64(maxRefill):
		return Limit{err: errs.Invalid("a burst of %d takes more than ten years to come back", burst)}
	}
	return Limit{text: fmt.Sprintf("%s %d %d %d", kind, events, period.Microseconds(), burst), burst: burst}
}
