package swarm

import (
	"cmp"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// This file says how much time the checks allow a client: for its link, and for
// the faults that it has met.

const (
	// tripsPerStep is the most round trips that one step of a lock takes on a cold
	// client: a dial, two for the handshake, INFO, NOSCRIPT, the script, and a call ahead of it.
	tripsPerStep = 8
	// recovery is how long a client may take to notice that a fault is over: a
	// call's timeout, and the pause before the next.
	recovery = 4 * time.Second
	// goRedisRetries is how long go-redis may sit on an error before it reports it.
	goRedisRetries = 45 * time.Millisecond
	// deadPlace is how long dead waiters may hold up a queue.
	deadPlace = 5 * time.Second
	// trialWait is how long a client may wait for a replica that is loading.
	trialWait = 100 * time.Millisecond
)

// stepTime is the longest that one step of a lock takes for a healthy process.
func (r *run) stepTime(p *process) time.Duration {
	trip, adding := p.roundTrip+longestBacklog*r.plan.callTime, r.plan.mayHave(addedReplica.name)
	if r.plan.redis.Replicas > 0 || adding {
		trip += r.plan.redis.ReplicaRoundTrip
	}
	if adding {
		return tripsPerStep*trip + 5*time.Millisecond + trialWait
	}
	return tripsPerStep*trip + 5*time.Millisecond
}

// leaseTooShort reports whether the call's own lease may run out before Redis's
// answer reaches it.
func (r *run) leaseTooShort(c *call) bool { return c.shortestLease() < 2*r.stepTime(c.process) }

// earliestGrant is the soonest that the request which got the call its lock can
// have left. A fault may have held the reply up for any time.
func (j *judge) earliestGrant(c *call) time.Duration {
	from := c.returned - j.stepTime(c.process)
	for _, trouble := range slices.Backward(j.troublesOf(c)) {
		if overlap(trouble, sim.Span{From: from, To: c.returned}) {
			from = min(from, trouble.From-j.stepTime(c.process))
		}
	}
	return max(from, c.began)
}

// shortestLease is the least that Redis is asked for at a time, but for the last
// renewal of a MaxHold.
func (c *call) shortestLease() time.Duration {
	if c.limit() > 0 {
		return min(c.limit(), c.process.ttl)
	}
	return c.process.ttl
}

func overlap(a, b sim.Span) bool { return a.From <= b.To && b.From <= a.To }

// join sorts spans, and makes one of those that overlap.
func join(spans []sim.Span) (joined []sim.Span) {
	slices.SortFunc(spans, func(a, b sim.Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.From <= joined[last].To {
			joined[last].To = max(joined[last].To, s.To)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// without returns what is left of the spans outside gap.
func without(spans []sim.Span, gap sim.Span) (rest []sim.Span) {
	for _, s := range spans {
		if s.From <= gap.From {
			rest = append(rest, sim.Span{From: s.From, To: min(s.To, gap.From)})
		}
		if s.To >= gap.To {
			rest = append(rest, sim.Span{From: max(s.From, gap.To), To: s.To})
		}
	}
	return rest
}

// longestGap returns the longest part of within that none of the spans covers.
func longestGap(spans []sim.Span, within sim.Span) (gap sim.Span) {
	from := within.From
	for _, s := range append(join(spans), sim.Span{From: never, To: never}) {
		if to := min(s.From, within.To); to-from > gap.To-gap.From {
			gap = sim.Span{From: from, To: to}
		}
		from = max(from, s.To)
	}
	return gap
}

// collectTroubles returns the times at which the client was under a fault, or
// the news of one was on its way to it.
func (j *judge) collectTroubles(c *client) []sim.Span {
	spans := c.link.Troubles()
	for i := range spans {
		spans[i].To += goRedisRetries
	}
	for _, f := range j.history.faults {
		if slices.Contains(f.clients, c) && !f.harmless {
			spans = append(spans, f.Span)
		}
	}
	for _, f := range j.history.faults {
		if vouched, found := j.vouchedSpan(f, c); found {
			spans = without(spans, vouched)
		}
	}
	for i := range spans {
		spans[i].To += j.stepTime(c.process)
	}
	return join(spans)
}

// troublesOf returns the troubles of the clients that a call uses.
func (j *judge) troublesOf(c *call) (spans []sim.Span) {
	for _, cl := range c.process.clients() {
		if c.uses(cl) {
			spans = append(spans, j.troubles[cl]...)
		}
	}
	return join(spans)
}

// troubled returns from when to when, within a span, the call had troubles.
func (j *judge) troubled(c *call, within sim.Span) (extent sim.Span, found bool) {
	for _, s := range j.troublesOf(c) {
		if overlap(s, within) {
			if !found {
				extent.From, found = max(s.From, within.From), true
			}
			extent.To = min(s.To, within.To)
		}
	}
	return extent, found
}

// onlyMinorityFailed reports whether c takes just a redlock, of whose servers at
// most one has had a fault so far, for any client. That must cost it nothing.
func (j *judge) onlyMinorityFailed(c *call) bool {
	failed := map[*sim.Service]bool{}
	for cl, spans := range j.troubles {
		if cl.service != j.redis && len(spans) > 0 && spans[0].From <= c.returned {
			failed[cl.service] = true
		}
	}
	return len(c.members) == 1 && c.members[0].mode == redlockMode && len(failed) <= 1
}

// closedCleanly reports whether the call failed with no fault about but Close.
// Close keeps only holds in Redis, so such a call must leave nothing.
func (j *judge) closedCleanly(c *call, within sim.Span) bool {
	return c.handle == nil && !slices.ContainsFunc(j.history.faults, func(f *fault) bool {
		return f.name != clientClosed && f.From <= within.To && slices.ContainsFunc(f.clients, c.uses)
	})
}

// presence returns the time in which Redis may have a grant or a place of the call's.
func (j *judge) presence(c *call) sim.Span {
	if span, known := j.presences[c]; known {
		return span
	}
	const tidying = 100 * time.Millisecond
	span := sim.Span{From: c.began, To: c.finished}
	// The MinHold of a call that re-enters keeps the whole grant.
	var minHold time.Duration
	for _, other := range j.history.calls {
		if other.handle != nil && other.minHold > 0 && (other == c || other.within(c)) {
			span.To, minHold = max(span.To, other.returned+other.minHold), max(minHold, other.minHold)
		}
	}
	span.To += j.stepTime(c.process) + tidying
	lasting := false
	for _, trouble := range j.troublesOf(c) {
		if trouble.To += recovery; overlap(trouble, span) {
			span.To = max(span.To, trouble.To+j.stepTime(c.process)+minHold)
			// A request that lands over a TTL late may find its tombstone gone.
			lasting = lasting || trouble.To-recovery-trouble.From > c.process.ttl
		}
	}
	for _, f := range j.history.faults {
		if f.lasting && overlap(f.Span, span) && slices.ContainsFunc(f.clients, c.uses) && !j.closedCleanly(c, span) {
			span.To, lasting = max(span.To, f.To), true
		}
	}
	if lasting {
		span.To += max(c.lease, c.process.ttl, minHold) + deadPlace
	}
	j.presences[c] = span
	return span
}
