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
)

// An attempt asks every server once, under a token of its own.
type attempt struct {
	owner  string
	start  time.Time
	tokens []*engine.Token
	had    []atomic.Bool // the servers that have ever confirmed it
	// undo releases the attempt everywhere. Its receipt comes once every server has answered.
	undo func() engine.Receipt

	mu       sync.Mutex // guards the fields below
	answers  []answer
	follower func(answer)
}

type answer struct {
	engine.Taken
	node int
}

// newAttempt returns nil once a client has been closed.
func (g *grant) newAttempt() *attempt {
	a := &attempt{owner: g.nodes[0].Client.Mint(), start: time.Now(), tokens: make([]*engine.Token, len(g.nodes))}
	for i := range g.nodes {
		a.tokens[i] = g.nodes[i].NewToken(a.owner)
	}
	a.had = make([]atomic.Bool, len(g.nodes))
	a.undo = sync.OnceValue(a.release)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cause.Load() != nil {
		return nil
	}
	g.latest = a
	return a
}

func (g *grant) attempt(ctx context.Context, a *attempt, grace time.Duration, expired <-chan time.Time) error {
	decided := make(chan tally, 1)
	ballot := func(grace time.Duration) *ballot { return g.ballot(grace, func(t tally) { decided <- t }) }
	verdict := func() error {
		select {
		case t := <-decided:
			return t.err(t.refusal)
		case <-ctx.Done():
			return ctx.Err()
		case <-g.closed:
			return engine.ErrClosed
		case <-expired:
			return errOverdue
		}
	}

	taking := ballot(grace)
	for i, token := range a.tokens {
		token.Take(g.terms.Lease, func(taken engine.Taken) {
			if taken.Err == nil || errors.Is(taken.Err, engine.ErrBusy) || errors.Is(taken.Err, engine.ErrGone) {
				g.took[i].Store(int64(time.Since(a.start)))
			}
			a.record(answer{taken, i})
			if taking.Report(taken.Err); taken.Err == nil {
				g.catchUp(token)
			}
		})
	}
	if err := verdict(); err != nil {
		return err
	}

	// The next holder's majority overlaps this one somewhere, and must meet the
	// fence there. Late grants take part, in case an early server now hangs.
	fence := slices.MaxFunc(a.sofar(), func(x, y answer) int { return cmp.Compare(x.Fence, y.Fence) }).Fence
	raising := ballot(longGrace + 2*time.Since(a.start)) // some answers are in at once, and the rest take a round trip
	a.follow(func(v answer) {
		if v.Err != nil || v.Fence >= fence {
			raising.Report(v.Err)
		} else {
			a.tokens[v.node].Raise(fence, raising.Report)
		}
	})
	if err := verdict(); errors.Is(err, engine.ErrLost) {
		return errSlow
	} else if err != nil {
		return err
	}
	return g.hold(a, fence)
}

func (a *attempt) record(v answer) {
	a.had[v.node].Store(v.Err == nil)
	a.mu.Lock()
	a.answers = append(a.answers, v)
	follower := a.follower
	a.mu.Unlock()
	if follower != nil {
		follower(v)
	}
}

// follow calls f once with each answer, past and to come.
func (a *attempt) follow(f func(answer)) {
	a.mu.Lock()
	past := a.answers
	a.follower = f
	a.mu.Unlock()
	for _, v := range past {
		f(v)
	}
}

func (a *attempt) sofar() []answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.answers)
}

// shared reports whether any server has granted it.
func (a *attempt) shared() bool {
	return slices.ContainsFunc(a.sofar(), func(v answer) bool { return v.Err == nil })
}

func (a *attempt) permanent() int {
	return len(slices.DeleteFunc(a.sofar(), func(v answer) bool { return !v.Permanent }))
}

// retryIn is the longest that the next attempt may be put off.
func (a *attempt) retryIn(heard bool) time.Duration {
	wait := slowPoll
	for _, v := range a.sofar() {
		if errors.Is(v.Err, engine.ErrBusy) {
			wait = min(wait, v.Wait+time.Millisecond)
		} else if v.Err != nil {
			heard = false
		}
	}
	if !heard {
		wait = min(wait, quickPoll)
	}
	return wait
}

func (a *attempt) release() engine.Receipt {
	receipt := make(chan error, 1)
	b := &ballot{decide: func(tally) { receipt <- nil }, tally: tally{voters: len(a.tokens), needed: len(a.tokens)}}
	for _, t := range a.tokens {
		t.Release(time.Time{}, anyAnswer{b})
	}
	return receipt
}

type anyAnswer struct{ *ballot }

func (a anyAnswer) Report(error) { a.ballot.Report(nil) }
