package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rwlock"
)

// A Result is the outcome of one schedule.
type Result struct {
	Seed       uint64
	Violations []Violation
	// Counts says how often each thing happened, by names such as "hold: rlock".
	Counts map[string]int
}

// A Violation is a broken promise.
type Violation struct {
	// Check names the promise, such as "double hold".
	Check  string
	Detail string
}

// A judge checks a run that is over.
type judge struct {
	*run
	withheld  []string // the names of excuses
	lost      map[*sim.Service][]sim.Write
	troubles  map[*client][]sim.Span // joined and sorted
	pauses    map[*client][]sim.Span // in which a rule may refuse it a grant
	answers   map[*client][]sim.Answer
	drops     map[*hold][]drop
	presences map[*call]sim.Span
	result    Result
}

func (r *run) judge(withheld []string) Result {
	j := &judge{
		run: r, withheld: withheld, result: Result{Seed: r.plan.seed, Counts: map[string]int{}},
		lost: map[*sim.Service][]sim.Write{}, troubles: map[*client][]sim.Span{}, presences: map[*call]sim.Span{},
		pauses: map[*client][]sim.Span{}, answers: map[*client][]sim.Answer{}, drops: map[*hold][]drop{},
	}
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	for _, c := range r.clients {
		j.lost[c.service], j.answers[c] = c.service.LostWrites(), c.link.Answers()
		j.troubles[c], j.pauses[c] = j.collectTroubles(c), j.collectPauses(c)
	}
	for i, h := range r.history.holds {
		j.checkExclusion(h)
		j.checkFence(h, r.history.holds[:i])
		j.checkMinHold(h, r.history.holds[i+1:])
		j.checkBacking(h)
		j.checkOrder(h)
	}
	for _, c := range r.history.calls {
		j.checkRefusal(c)
		j.checkLoss(c)
		j.checkTiming(c)
		j.checkGivingUp(c)
		j.checkProgress(c)
		j.checkEvents(c)
	}
	for _, l := range r.plan.locks {
		for _, cl := range r.clients {
			j.checkPlaces(l, cl)
		}
	}
	for _, cl := range r.clients {
		j.checkLeaving(cl)
	}
	j.checkLatch()
	j.checkGhosts()
	j.checkEnd()
	j.countHistory()
	return j.result
}

func (j *judge) violate(check, format string, args ...any) {
	j.result.Violations = append(j.result.Violations, Violation{check, fmt.Sprintf(format, args...)})
}

func (j *judge) countHistory() {
	counts := j.result.Counts
	if j.plan.crowd > 0 {
		counts["overload: crowd"]++
	}
	if j.plan.callTime > 0 {
		counts["overload: slow server"]++
	}
	for _, h := range j.history.holds {
		counts["hold: "+string(h.mode)]++
	}
	for _, c := range j.history.calls {
		if c.err == nil && c.multi && slices.ContainsFunc(c.members, func(m member) bool { return m.wrapped }) {
			counts["call: multilock with a wrapper"]++
		}
		switch {
		case c.err != nil:
			counts["refusal: "+errorName(c.err)]++
		case c.outer != nil:
			counts["call: re-entry"]++
		case c.downgraded != nil:
			counts["call: downgrade"]++
		case c.multi:
			counts["call: multilock"]++
		case c.method == runMethod:
			counts["call: leader"]++
		}
		if c.unlockErr != nil {
			counts["unlock: "+errorName(c.unlockErr)]++
		}
	}
	for _, c := range j.history.latch {
		if c.err == nil {
			counts["latch: "+string(c.method)]++
		}
	}
	for _, f := range j.history.faults {
		if f.name != "" {
			counts["fault: "+f.name]++
		}
		if j.metAlone(f) {
			counts["alone, with a long hold and a rival: "+f.name]++
		}
	}
}

// knownErrors begins with the context's, since those may wrap another.
var knownErrors = []error{
	context.Canceled, context.DeadlineExceeded, keyhold.ErrBusy, keyhold.ErrLost, keyhold.ErrClosed,
	keyhold.ErrUnavailable, keyhold.ErrInvalid, keyhold.ErrReleased, rwlock.ErrUpgrade,
}

// cause returns the known error that err matches, or else err.
func cause(err error) error {
	for _, known := range knownErrors {
		if errors.Is(err, known) {
			return known
		}
	}
	return err
}

func errorName(err error) string { return cause(err).Error() }
