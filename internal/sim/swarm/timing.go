package swarm

import (
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
)

const (
	// promptly is how long a call that has failed may spend on cleaning up.
	promptly = 300 * time.Millisecond
	// unlockTime is what the manual gives Unlock and Close.
	unlockTime = 5 * time.Second
	// firstAttempt is how long the attempt that Wait never cuts short may take
	// under a fault.
	firstAttempt = 10 * time.Second
	// stepDownTime is how long a leader that steps down tries to remove its term.
	stepDownTime = 250 * time.Millisecond
	// pollTime is how late a waiter may be that no message wakes.
	pollTime = 1200 * time.Millisecond
)

// checkTiming asks whether the call and its Unlock returned when they should.
func (j *judge) checkTiming(c *call) {
	promptly, unlockTime := promptly, unlockTime
	if c.method == runMethod {
		// It may have been elected just then, and so have to step down.
		promptly, unlockTime = promptly+j.timeToStepDown(c), unlockTime+stepDownTime
	}
	if c.handle != nil && c.finished-c.unlocking > unlockTime {
		j.violate("slow Unlock", "Unlock of %v took %v", c, c.finished-c.unlocking)
	}
	if c.downgraded != nil {
		return
	}
	took := c.returned - c.began
	if c.returned > c.contextEnded+promptly {
		j.violate("slow cancel", "%v returned %v after its context ended", c, c.returned-c.contextEnded)
	}
	for _, cl := range j.history.closes {
		if c.uses(cl.client) && c.began < cl.From && c.returned > cl.From+promptly {
			j.violate("slow Close", "%v returned %v after Close began", c, c.returned-cl.From)
		}
	}
	// A multi-lock tries its members, waits for one, and confirms them all.
	allowed := c.wait + 3*j.stepTime(c.process) + promptly
	attempting := sim.Span{From: c.began, To: c.began + j.stepTime(c.process)}
	if c.multi || c.outer != nil || c.oneAttempt() {
		attempting.To = c.returned
	} else if c.members[0].mode == rlockMode && (j.sharesOutage(c) || j.paused(c, attempting)) {
		attempting.To += askAgain // its first answer is that to the next retry of the local queue
	}
	if _, troubled := j.troubled(c, attempting); troubled {
		allowed += firstAttempt
	}
	if (c.wait > 0 || c.oneAttempt()) && took > allowed {
		j.violate("slow Wait", "%v returned after %v", c, took)
	}
	if took < j.leastPatience(c) {
		j.violate("gave up early", "%v failed after %v: %v", c, took, c.err)
	}
}

func (j *judge) timeToStepDown(c *call) time.Duration {
	if _, troubled := j.troubled(c, sim.Span{From: c.began, To: c.returned}); troubled {
		return unlockTime + stepDownTime
	}
	return j.stepTime(c.process)
}

// leastPatience is how long the call must have gone on before it failed as it did.
func (j *judge) leastPatience(c *call) time.Duration {
	wait := c.wait
	if wait == 0 {
		wait = never
	}
	switch known := cause(c.err); {
	case c.oneAttempt(), redis.IsPermissionError(c.err), c.method != runMethod && j.metFullServer(c):
		return 0
	case redis.IsReadOnlyError(c.err) && !j.hadBeenServed(c):
		return 0 // its address may be a replica's
	case errors.Is(known, keyhold.ErrBusy):
		return wait
	case errors.Is(known, keyhold.ErrUnavailable) && j.hadReachedRedis(c):
		if c.method == runMethod {
			return never
		}
		return min(wait, c.process.ttl)
	}
	return 0
}

// hadReachedRedis reports whether the call must take a failure for an outage,
// and not for a wrong address.
func (j *judge) hadReachedRedis(c *call) bool {
	return !slices.ContainsFunc(c.process.clients(), func(cl *client) bool {
		at, answered := cl.link.Answered("evalsha")
		return c.uses(cl) && (!answered || at > c.began)
	})
}

// hadBeenServed reports whether each client of the call's had got a lock before.
func (j *judge) hadBeenServed(c *call) bool {
	return !slices.ContainsFunc(c.process.clients(), func(cl *client) bool {
		return c.uses(cl) && !slices.ContainsFunc(j.history.holds, func(h *hold) bool { return h.call.uses(cl) && h.call.returned < c.began })
	})
}

// checkProgress asks whether the call went on waiting while its locks were free
// and nothing was wrong.
func (j *judge) checkProgress(c *call) {
	if c != c.outermost() || j.leaseTooShort(c) {
		return
	}
	idle := longestGap(j.reasonsToWait(c), sim.Span{From: c.began, To: c.returned})
	if idle.To-idle.From > j.timeToServe(c) {
		j.violate("waiter not served", "%v waited for nothing from %s to %s", c, seconds(idle.From), seconds(idle.To))
	}
}

// timeToServe is how long the call may take once nothing is in its way.
func (j *judge) timeToServe(c *call) time.Duration {
	allowed := 3*j.stepTime(c.process) + promptly
	if j.mayMissMessages(c) {
		allowed += pollTime
	}
	return allowed
}

func (j *judge) reasonsToWait(c *call) (reasons []sim.Span) {
	if !j.onlyMinorityFailed(c) {
		for _, trouble := range j.troublesOf(c) {
			reasons = append(reasons, sim.Span{From: trouble.From, To: trouble.To + recovery})
		}
		reasons = append(reasons, j.pausesOf(c)...)
	}
	for _, other := range j.history.calls {
		if other == c || !other.sharesLockWith(c) {
			continue
		}
		// A healthy waiter is in the way only once it is granted the lock. A multi-lock
		// holds some members while it waits, and one in trouble may sit on a grant.
		span := j.presence(other)
		_, troubled := j.troubled(other, span)
		if !other.multi && !j.leaseTooShort(other) && !j.paused(other, span) && (!troubled || j.onlyMinorityFailed(c)) {
			span.From = other.returned - j.stepTime(other.process)
		}
		if troubled && j.onlyMinorityFailed(c) && !j.closedBy(other, span.To) {
			span.To = other.finished + other.minHold + j.stepTime(other.process)
		}
		reasons = append(reasons, span)
	}
	return append(reasons, j.lookout.lowered(c)...)
}

// mayMissMessages reports whether the call may have to find a free lock by polling.
func (j *judge) mayMissMessages(c *call) bool {
	return slices.ContainsFunc(j.clients, func(cl *client) bool {
		troubles := j.troubles[cl]
		return cl.process.denied == "publish" || cl.process.denied == "subscribe" || len(troubles) > 0 && troubles[0].From < c.returned
	})
}
