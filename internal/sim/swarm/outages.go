package swarm

import (
	"maps"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// This file is about how long an outage may last for a caller.

// checkGivingUp asks whether the call went on through a fault that let none of
// its requests succeed.
func (j *judge) checkGivingUp(c *call) {
	// A multi-lock has a TTL for each member, and a candidate never gives up.
	if c != c.outermost() || c.multi || c.method == runMethod {
		return
	}
	for _, f := range j.history.faults {
		var outage sim.Span
		allowed := c.process.ttl + recovery + j.stepTime(c.process)
		waiting := sim.Span{From: max(f.From, c.began), To: min(f.To, c.returned)}
		switch {
		case waiting.To-waiting.From <= allowed || !f.hitsAllOf(c) || !j.onlyFault(f, c):
		case f.total:
			// The call that times out last may have been sent just before the TTL was up.
			outage, allowed = waiting, allowed+recovery+pollTime
		case f.name == laggingReplica.name:
			outage = j.longestUnconfirmedGrant(c, waiting)
		}
		if outage.To-outage.From > allowed {
			j.violate("gave up late", "%v, with a TTL of %v, tried through an outage from %s to %s",
				c, c.process.ttl, seconds(outage.From), seconds(outage.To))
		}
	}
}

func (f *fault) hitsAllOf(c *call) bool {
	return !slices.ContainsFunc(c.process.clients(), func(cl *client) bool { return c.uses(cl) && !slices.Contains(f.clients, cl) })
}

// onlyFault reports whether the call's clients met no other fault during f. One
// that holds a command back may take it past f, or keep a release from Redis.
func (j *judge) onlyFault(f *fault, c *call) bool {
	return !slices.ContainsFunc(j.history.faults, func(other *fault) bool {
		return other != f && overlap(other.Span, f.Span) && slices.ContainsFunc(other.clients, c.uses)
	})
}

// longestUnconfirmedGrant returns the longest time for which the primary had one
// grant to the call's client that no caller was given. Lagging replicas are an
// outage only then, since a place in the queue needs none of them.
func (j *judge) longestUnconfirmedGrant(c *call, within sim.Span) (longest sim.Span) {
	l, since := c.members[0].lock, map[string]time.Duration{}
	if slices.ContainsFunc(j.history.calls, func(other *call) bool {
		return other.multi && other.process == c.process && other.takes(l) && overlap(j.presence(other), within)
	}) {
		return longest // it may be keeping this member while it waits for another
	}
	for _, s := range j.lookout.of(l, within) {
		// A grant that lapses may be made again, after a wait in the queue.
		maps.DeleteFunc(since, func(owner string, _ time.Duration) bool { return !slices.Contains(s.holders, owner) })
		for _, owner := range s.holders {
			if !c.mayOwn(l, owner) || j.handedOut(owner, s.at) {
				continue
			}
			if _, seen := since[owner]; !seen {
				since[owner] = s.at
			}
			if s.at-since[owner] > longest.To-longest.From {
				longest = sim.Span{From: since[owner], To: s.at}
			}
		}
	}
	return longest
}

// handedOut reports whether a caller had been given the owner's grant by then.
func (j *judge) handedOut(owner string, by time.Duration) bool {
	return slices.ContainsFunc(j.history.holds, func(h *hold) bool { return h.call.returned <= by && token(h.owner) == owner })
}

// sharesOutage reports whether the call joined other waiters of its process, who
// may not yet have seen that a fault was over.
func (j *judge) sharesOutage(c *call) bool {
	_, recently := j.troubled(c, sim.Span{From: c.began - recovery, To: c.began})
	return recently && slices.ContainsFunc(j.history.calls, func(other *call) bool {
		return other != c && other.process == c.process && other.sharesLockWith(c) && other.began <= c.began && c.began <= other.returned
	})
}
