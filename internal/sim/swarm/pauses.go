package swarm

import (
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// This file says when a client must and when it may hold grants back for a rule,
// going by what the servers told it.

const (
	// pause is how long newcomers wait after a change of server or an eviction.
	pause     = 3 * time.Second
	heartbeat = time.Second
	// askAgain is how long a call that has been held back may wait to ask again.
	askAgain = 300 * time.Millisecond
	// longestWait is how long a WAIT may hold up the replies before it.
	longestWait = 500 * time.Millisecond
	// vouchTime is how long Sentinels may take to vouch for a primary, from the time
	// that a client misses a replica.
	vouchTime = 7 * time.Second
	// askingGap is how long a client counts as in touch after a call that went unanswered.
	askingGap = 10 * time.Second
	// fullShare is the share of maxmemory from which a server grants nothing.
	fullShare = 0.9
)

func tellsIdentity(a sim.Answer) bool { return a.Command[0] == "info" && len(a.Command) == 1 }

func tellsMemory(a sim.Answer) bool {
	return tellsIdentity(a) || a.Command[0] == "info" && (a.Command[1] == "memory" || a.Command[1] == "stats")
}

// owedPause reports whether the client had been told enough to pause for a drop.
func (j *judge) owedPause(cl *client, d drop) bool {
	ttl := cl.process.ttl - j.stepTime(cl.process)
	var last *sim.Answer
	for _, a := range j.answers[cl] {
		inTouch := last != nil && a.At-last.At <= ttl
		switch {
		case d.evicted && !tellsMemory(a), a.Command[0] != "info":
		case d.evicted && a.Served >= d.at:
			return a.MemoryUsed >= fullShare || inTouch && last.Term == a.Term
		case !d.evicted && a.Term != nil && a.Term.Began >= d.at:
			// INFO gives a server's age only to within a second.
			young := a.At-a.Term.ServerStarted < pause-time.Second-j.stepTime(cl.process)
			return inTouch || last != nil && (young || j.askedThroughout(cl, sim.Span{From: last.At, To: a.At}))
		case a.Term != nil && (last != nil || tellsIdentity(a)):
			last = &a
		}
	}
	return true
}

// askedThroughout reports whether the client had a call waiting for the last
// seconds of a silence.
func (j *judge) askedThroughout(cl *client, silence sim.Span) bool {
	return slices.ContainsFunc(j.history.calls, func(c *call) bool {
		return c.uses(cl) && max(c.began, silence.From) <= silence.To-pause && c.returned >= silence.To
	})
}

// collectPauses returns the times at which a rule may hold the client's grants back.
func (j *judge) collectPauses(cl *client) []sim.Span {
	spans := j.successionPauses(cl)
	if !cl.process.acceptsEviction {
		spans = append(spans, j.evictionPauses(cl)...)
	}
	for i := range spans {
		spans[i].To += askAgain + j.stepTime(cl.process)
	}
	for _, s := range j.trialPauses(cl) {
		spans = append(spans, sim.Span{From: s.From, To: s.To + j.stepTime(cl.process)})
	}
	return join(spans)
}

// successionPauses has one pause for each new primary, from its first script. A
// first contact has none, nor has a client that was idle through the change.
func (j *judge) successionPauses(cl *client) (spans []sim.Span) {
	answers, troubles, met := j.answers[cl], cl.link.Troubles(), map[*sim.Term]bool{}
	for i, a := range answers {
		if a.Term == nil || met[a.Term] || cl.service.Config().HideIdentity {
			continue
		}
		met[a.Term] = true
		if i == 0 {
			continue
		}
		recently := sim.Span{From: max(answers[i-1].At, a.At-askingGap), To: a.At}
		asking := slices.ContainsFunc(troubles, func(s sim.Span) bool { return overlap(s, recently) }) &&
			slices.ContainsFunc(troubles, func(s sim.Span) bool { return s.To >= answers[i-1].At && s.From <= a.At-time.Second })
		if a.At-answers[i-1].At > cl.process.ttl && a.Served-a.Term.ServerStarted > pause+time.Second && !asking && !j.identifiedLate(cl, answers[i:]) {
			continue
		}
		// The pause begins with a script that the client knows to have run there.
		if span, found := firstScript(cl, answers[i:]); found {
			spans = append(spans, sim.Span{From: span.From, To: span.To + pause})
		}
	}
	return spans
}

// identifiedLate reports whether a fault kept the client from learning who gave the
// first of the answers. It then cannot know that it had been idle through the change.
func (j *judge) identifiedLate(cl *client, answers []sim.Answer) bool {
	first, step := answers[0], j.stepTime(cl.process)
	return slices.ContainsFunc(cl.link.Troubles(), func(s sim.Span) bool { return overlap(s, sim.Span{From: first.Served, To: first.At}) }) &&
		!slices.ContainsFunc(answers, func(a sim.Answer) bool { return tellsIdentity(a) && a.At <= first.At+step })
}

// firstScript returns from when the server of the first answer ran a script, until
// the client had the answer to one that it sent with that server's INFO in hand.
func firstScript(cl *client, answers []sim.Answer) (span sim.Span, found bool) {
	identified := never
	for i, a := range answers {
		switch {
		case a.Term != answers[0].Term:
		case tellsIdentity(a):
			identified = min(identified, a.At)
		case isScript(a.Command):
			if !found {
				span.From, found = a.Served, true
			}
			if span.To = readAt(answers[i:]); a.Served >= identified+cl.process.roundTrip/2 {
				return span, true
			}
		}
	}
	return span, found
}

// readAt returns when the client read the answer to a script. That is together with the
// INFO behind it, which a WAIT between them holds up.
func readAt(answers []sim.Answer) time.Duration {
	for _, a := range answers {
		if slices.Equal(a.Command, sim.Command{"info", "replication"}) && a.At <= answers[0].At+longestWait {
			return a.At
		}
	}
	return answers[0].At
}

// trialPauses has the grant that a client repeats when it first sees a replica that loads.
func (j *judge) trialPauses(cl *client) (spans []sim.Span) {
	loading := 0
	for _, a := range j.answers[cl] {
		if a.Command[0] == "info" {
			if a.Loading > loading {
				spans = append(spans, sim.Span{From: a.Served, To: a.At})
			}
			loading = a.Loading
		}
	}
	return spans
}

func (j *judge) evictionPauses(cl *client) (spans []sim.Span) {
	evicted := map[*sim.Server]int{}
	for _, a := range j.answers[cl] {
		if !tellsMemory(a) {
			continue
		}
		before, seen := evicted[a.Server]
		if evicted[a.Server] = a.Evicted; a.MemoryUsed >= fullShare || seen && a.Evicted > before {
			spans = append(spans, sim.Span{From: a.Served, To: a.At + pause})
		}
	}
	return spans
}

func (j *judge) pausesOf(c *call) (spans []sim.Span) {
	for _, cl := range c.process.clients() {
		if c.uses(cl) {
			spans = append(spans, j.pauses[cl]...)
		}
	}
	return spans
}

func (j *judge) paused(c *call, within sim.Span) bool {
	return slices.ContainsFunc(j.pausesOf(c), func(s sim.Span) bool { return overlap(s, within) })
}

// metFullServer reports whether the call's client was told, during the call, that
// its server was about to evict.
func (j *judge) metFullServer(c *call) bool {
	return !c.process.acceptsEviction && slices.ContainsFunc(c.process.clients(), func(cl *client) bool {
		return c.uses(cl) && slices.ContainsFunc(j.answers[cl], func(a sim.Answer) bool {
			return tellsMemory(a) && a.MemoryUsed >= fullShare && c.began <= a.At && a.At <= c.returned
		})
	})
}

// campaignRefused reports whether the call is a candidate that a full server may
// have turned away. It then has no place until its next campaign.
func (j *judge) campaignRefused(c *call) bool { return c.method == runMethod && j.metFullServer(c) }

// vouchedSpan returns the part of a replica's fault that must cost the client
// nothing, since Sentinels have had time to vouch for the primary. A lone one is
// believed only by a client that has listened for a while before.
func (j *judge) vouchedSpan(f *fault, cl *client) (span sim.Span, found bool) {
	if !f.onReplica || !slices.Contains(f.clients, cl) || !cl.hearsSentinels() || cl.service.Config().Sentinels < 2 {
		return span, false
	}
	if slices.ContainsFunc(j.history.faults, func(other *fault) bool {
		return other != f && slices.Contains(other.clients, cl) && overlap(other.Span, sim.Span{From: f.From - recovery, To: f.To})
	}) {
		return span, false
	}
	missed := never // when a WAIT first fell short
	for _, trouble := range cl.link.Troubles() {
		if trouble.To > f.From {
			missed = min(missed, trouble.To)
		}
	}
	span = sim.Span{From: missed + vouchTime + j.stepTime(cl.process), To: f.To}
	return span, span.From < span.To
}
