package swarm

import (
	"slices"
	"strings"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// An excuse is a row of "What a lock cannot promise" in docs/guarantees.md. It
// says that Redis may have dropped one particular hold while its holder still
// counted on it. No check forgives a double hold on any other ground.
type excuse struct {
	name    string
	applies func(*judge, *hold) bool
}

var allExcuses = []excuse{
	{"force-unlocked", func(j *judge, h *hold) bool { return j.lookout.forced[token(h.owner)] }},
	{"redlock server wiped under a bare majority", func(j *judge, h *hold) bool { return j.lookout.exposed[h.owner] }},
	{"primary restarted empty", lostWrite(func(w sim.Write, _ *process) bool { return w.Wiped })},
	{"primary had no replica online", lostWrite(func(w sim.Write, p *process) bool { return w.Alone && p.acks == defaultAcks })},
	{"promoted replica was not among those that acknowledged", lostWrite(func(w sim.Write, p *process) bool {
		return w.Acks >= max(p.acks, 1) // with the primary, one replica of one or two is a majority
	})},
	{"acknowledgement turned off", lostWrite(func(_ sim.Write, p *process) bool { return p.acks == 0 })},
	{"WAIT or INFO refused", lostWrite(func(_ sim.Write, p *process) bool {
		return p.acks == defaultAcks && (p.denied == "wait" || p.denied == "info")
	})},
}

// lostWrite excuses a hold if a write of its lock that names it is missing from
// the primary, and the holder had a right to rely on that write.
func lostWrite(reliable func(sim.Write, *process) bool) func(*judge, *hold) bool {
	return func(j *judge, h *hold) bool {
		return h.mode != redlockMode && slices.ContainsFunc(j.lost[j.redis], func(w sim.Write) bool {
			return reliable(w, h.call.process) && grants(w, j.plan.prefix+h.lock.name, token(h.owner))
		})
	}
}

// grants reports whether a write gave owner the lock, or renewed it.
func grants(w sim.Write, key, owner string) bool {
	asked := slices.ContainsFunc(w.Command.Calls(), func(c sim.Call) bool {
		return c.Owner == owner && c.Verb() != "release" && c.Verb() != "count"
	})
	return slices.ContainsFunc(w.Effects, func(effect sim.Command) bool {
		switch effect[0] {
		case "pexpire":
			return effect[1] == key && asked
		case "hset", "hsetnx", "zadd":
			return effect[1] == key && slices.ContainsFunc(effect, func(arg string) bool { return strings.HasSuffix(token(arg), owner) })
		}
		return false
	})
}

// excuseFor returns the name of an excuse that applies to any of the holds, or "".
func (j *judge) excuseFor(holds ...*hold) string {
	for _, e := range j.excuses {
		if slices.ContainsFunc(holds, func(h *hold) bool { return e.applies(j, h) }) {
			return e.name
		}
	}
	return ""
}

// fenceMayFall reports whether a redlock's server lost its counter between two
// grants. Fences then rise only once its clock has passed the last one, and the
// redlock's servers have clocks of their own.
func (j *judge) fenceMayFall(earlier, later *hold) bool {
	return earlier.mode == redlockMode && slices.ContainsFunc(j.history.faults, func(f *fault) bool {
		return f.name == restartEmpty && f.clients[0].service != j.redis &&
			overlap(f.Span, sim.Span{From: earlier.call.began, To: later.call.returned})
	})
}

// lostAnyWrite reports whether a failover or a wipe lost a write to the lock.
func (j *judge) lostAnyWrite(l *lock) bool {
	onLock := sim.Key(j.plan.prefix + l.name)
	return slices.ContainsFunc(j.servicesOf(l), func(service *sim.Service) bool {
		return slices.ContainsFunc(j.lost[service], func(w sim.Write) bool { return onLock(w.Command) })
	})
}
