package swarm

import (
	"errors"
	"slices"

	"github.com/keyhold-go/keyhold"
)

// checkEvents compares what an observer was told with what the caller saw.
func (j *judge) checkEvents(c *call) {
	// A candidate may make any number of calls to Lock before it leads.
	if !c.process.observed || c.downgraded != nil || c.method == runMethod {
		return
	}
	// Renewals are reported from goroutines of their own, in no promised order.
	var got []keyhold.EventType
	for _, e := range c.events {
		if e.Type != keyhold.EventRenewed && e.Type != keyhold.EventRenewalFailed {
			got = append(got, e.Type)
		}
	}
	if !slices.ContainsFunc(j.expectedEvents(c), func(want []keyhold.EventType) bool { return slices.Equal(got, want) }) {
		j.violate("events", "%v was reported as %q; it returned %v, and Unlock %v", c, got, c.err, c.unlockErr)
	}
}

// expectedEvents returns the sequences that are right for c. A downgrade reports
// with the context of its write, and may start before that is reported as released.
func (j *judge) expectedEvents(c *call) [][]keyhold.EventType {
	own := outcomeEvents(c)
	i := slices.IndexFunc(j.history.calls, func(other *call) bool { return other.downgraded == c })
	if i < 0 {
		return [][]keyhold.EventType{own}
	}
	read := outcomeEvents(j.history.calls[i])
	return [][]keyhold.EventType{slices.Concat(own, read), slices.Concat(own[:2], read[:1], own[2:], read[1:])}
}

func outcomeEvents(c *call) []keyhold.EventType {
	switch {
	case c.err != nil:
		return []keyhold.EventType{keyhold.EventWaiting, keyhold.EventRefused}
	case errors.Is(c.unlockErr, keyhold.ErrLost), errors.Is(c.unlockErr, keyhold.ErrClosed):
		return []keyhold.EventType{keyhold.EventWaiting, keyhold.EventAcquired, keyhold.EventLost}
	}
	return []keyhold.EventType{keyhold.EventWaiting, keyhold.EventAcquired, keyhold.EventReleased}
}
