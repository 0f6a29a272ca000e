package swarm

import "github.com/keyhold-go/keyhold/internal/sim"

// checkOrder asks whether h got ahead of a call that was already in the queue,
// and that went on waiting.
func (j *judge) checkOrder(h *hold) {
	c := h.call
	if !j.queuesInOrder(c) {
		return
	}
	for _, earlier := range j.history.calls {
		if earlier == c || !j.queuesInOrder(earlier) || earlier.oneAttempt() {
			continue
		}
		m := earlier.members[0]
		rivals := h.excludes(m) || h.lock == m.lock && m.mode == permitMode
		// It may have had its permits first, and only have heard of them later.
		waited := earlier.began+j.stepTime(earlier.process) < c.began && earlier.returned > c.returned+j.timeToServe(earlier)
		// Or a pause may have kept it from using them, while others got the rest.
		heldBack := m.mode == permitMode && j.paused(earlier, sim.Span{From: c.returned, To: earlier.returned})
		if rivals && waited && !heldBack && !j.mayMissItsTurn(earlier) {
			j.violate("overtaken", "at %s, %v got %q ahead of %v", seconds(c.returned), c, h.lock.name, earlier)
		}
	}
}

// queuesInOrder reports whether the call is promised the order of its arrival.
func (j *judge) queuesInOrder(c *call) bool {
	mode := c.members[0].mode
	return c == c.outermost() && !c.multi && mode != rlockMode && mode != redlockMode
}

// mayMissItsTurn reports whether the call may have been granted the lock in its
// turn, and have lost it before it knew. A waiter in trouble may count as dead.
func (j *judge) mayMissItsTurn(c *call) bool {
	_, troubled := j.troubled(c, sim.Span{From: c.began, To: c.returned})
	lapsesUnheard := j.mayMissMessages(c) && c.shortestLease() < pollTime+j.stepTime(c.process)
	return troubled || lapsesUnheard || j.leaseTooShort(c) || j.forcedOut(c) || j.campaignRefused(c)
}
