package redlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/poll"
)

// An attempt asks every server once, under a token of its own.
type attempt struct {
	owner  string
	start  time.Time
	tokens []*engine.Token
	had    []atomic.Bool // the servers that have ever confirmed it
	undone engine.Receipts

	mu       sync.Mutex // guards the fields below
	answers  []answer
	onAnswer func(answer)
}

type answer struct {
	engine.Taken
	node int
}

func (q *quorum) newAttempt() *attempt {
	a := &attempt{owner: q.clients[0].NewOwner(), start: time.Now(), had: make([]atomic.Bool, len(q.nodes))}
	for i := range q.nodes {
		a.tokens = append(a.tokens, q.nodes[i].NewToken(a.owner))
	}
	return a
}

// run takes a majority, settles the fence with it, and starts the lease.
func (g *grant) run(ctx context.Context, a *attempt, grace time.Duration) error {
	decided := make(chan tally, 1)
	ballot := func(grace time.Duration) *ballot { return g.ballot(grace, func(t tally) { decided <- t }) }
	outcome := func() error {
		select {
		case t := <-decided:
			return t.err(t.refusal)
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	taking := ballot(grace)
	for i, token := range a.tokens {
		token.Take(g.settings.Length, func(taken engine.Taken) {
			if taken.Err == nil || errors.Is(taken.Err, errs.ErrBusy) || errors.Is(taken.Err, errs.ErrGone) {
				g.took[i].Store(int64(time.Since(a.start)))
			}
			a.record(answer{taken, i})
			if taking.Report(taken.Err); taken.Err == nil {
				g.catchUp(token)
			}
		})
	}
	if err := outcome(); err != nil {
		return err
	}

	// The next holder's majority overlaps this one somewhere, and must meet the
	// fence there. Late grants take part, in case an early server now hangs.
	fence := slices.MaxFunc(a.answersSoFar(), func(x, y answer) int { return cmp.Compare(x.Fence, y.Fence) }).Fence
	raising := ballot(longGrace + 2*time.Since(a.start)) // some answers are in at once, and the rest take a round trip
	a.follow(func(v answer) {
		if v.Err != nil || v.Fence >= fence {
			raising.Report(v.Err)
		} else {
			a.tokens[v.node].Raise(fence, raising.Report)
		}
	})
	switch err := outcome(); {
	case errors.Is(err, errs.ErrLost) || err == nil && g.settings.TooLate(a.start):
		return errs.ErrLate
	case err != nil:
		return err
	}
	return g.hold(a, fence)
}

func (a *attempt) record(v answer) {
	a.had[v.node].Store(v.Err == nil)
	a.mu.Lock()
	a.answers = append(a.answers, v)
	onAnswer := a.onAnswer
	a.mu.Unlock()
	if onAnswer != nil {
		onAnswer(v)
	}
}

// follow calls f once with each answer, past and to come.
func (a *attempt) follow(f func(answer)) {
	a.mu.Lock()
	past := a.answers
	a.onAnswer = f
	a.mu.Unlock()
	for _, v := range past {
		f(v)
	}
}

func (a *attempt) answersSoFar() []answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.answers)
}

func (a *attempt) grantedAnywhere() bool {
	return slices.ContainsFunc(a.answersSoFar(), func(v answer) bool { return v.Err == nil })
}

// retryIn is the longest that the next attempt may be put off.
func (a *attempt) retryIn() time.Duration {
	wait := poll.Every
	for _, v := range a.answersSoFar() {
		if errors.Is(v.Err, errs.ErrBusy) {
			wait = min(wait, v.Wait+time.Millisecond)
		} else if v.Err != nil {
			wait = min(wait, poll.Deaf)
		}
	}
	return wait
}

// undo releases the attempt everywhere, once.
func (a *attempt) undo() engine.Receipt {
	for _, token := range a.tokens[len(a.undone):] {
		outcome := engine.NewOutcome()
		token.Release(time.Time{}, outcome)
		a.undone = append(a.undone, outcome)
	}
	return a.undone
}
