package swarm

import (
	"slices"
	"strings"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// checkGhosts asks, of every holder and waiter that a primary was seen to have,
// whether its client had a call that accounts for it.
func (j *judge) checkGhosts() {
	reported := map[string]bool{}
	for _, s := range j.lookout.sightings {
		for _, owner := range slices.Concat(s.holders, s.waiters) {
			if s.primary && !reported[owner] && !j.accountedFor(owner, s) {
				reported[owner] = true
				j.violate("ghost", "at %s, %q still had %s", seconds(s.at), s.lock.name, owner)
			}
		}
	}
}

func (j *judge) accountedFor(owner string, s sighting) bool {
	return slices.ContainsFunc(j.history.calls, func(c *call) bool {
		return overlap(j.presence(c), sim.Span{From: s.at, To: s.at}) && c.mayOwn(s.lock, owner)
	})
}

// mayOwn reports whether owner is of a client through which the call takes l.
func (c *call) mayOwn(l *lock, owner string) bool {
	return slices.ContainsFunc(c.members, func(m member) bool {
		return m.lock == l && slices.ContainsFunc(c.process.clientsOf(m), func(cl *client) bool {
			return strings.HasPrefix(owner, cl.ID())
		})
	})
}

// checkEnd looks at what was left when the schedule was over.
func (j *judge) checkEnd() {
	for _, c := range j.stuck {
		j.violate("waiter stuck", "%v had not returned after %v", c, longestSchedule)
	}
	for _, key := range j.keys {
		if !strings.HasSuffix(key, "}:fence") && !strings.Contains(key, "}:permits:") {
			j.violate("key left", "%q was there %v after the last call", key, longestLife)
		}
	}
	for _, cl := range j.history.closes {
		if cl.To-cl.From > unlockTime {
			j.violate("slow Close", "at %s, Close took %v", seconds(cl.From), cl.To-cl.From)
		}
	}
	for _, stack := range j.goroutines {
		j.violate("goroutine left", "%s", stack)
	}
}
