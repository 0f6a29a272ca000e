package redlock

import (
	"context"
	"errors"
	"slices"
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
	shares []share // one for each server
}

// A share is an attempt on one server.
type share struct {
	*engine.Token
	server *server
	spared error                        // why the server is not asked, if it is not
	answer atomic.Pointer[engine.Taken] // to the first call
	had    atomic.Bool                  // the server has confirmed it at some time
	until  atomic.Pointer[time.Time]    // when the server's latest yes runs out; nil after a no
}

func (s *share) confirmed(until time.Time) {
	s.had.Store(true)
	s.until.Store(&until)
}

// lasting counts the servers that, by their latest answers, still have the lock.
func (a *attempt) lasting() (servers int) {
	for i := range a.shares {
		if until := a.shares[i].until.Load(); until != nil && time.Now().Before(*until) {
			servers++
		}
	}
	return servers
}

func (w *waiter) newAttempt() *attempt {
	a := &attempt{owner: w.clients[0].NewOwner(), start: time.Now(), shares: make([]share, len(w.nodes))}
	for i := range w.nodes {
		s := &a.shares[i]
		s.Token, s.server, s.spared = w.nodes[i].NewToken(a.owner), w.room.servers[w.clients[i]], w.refusals[i]
	}
	return a
}

// sparing leaves out servers that are behind with their releases, up to that many in all.
func (a *attempt) sparing(most int) *attempt {
	for i := range a.shares {
		if a.shares[i].spared != nil {
			most--
		}
	}
	for i := range a.shares {
		if s := &a.shares[i]; most > 0 && s.spared == nil && s.server.spare() {
			s.spared, most = engine.ErrUnconfirmed, most-1
		}
	}
	return a
}

// take asks the server for the lock, unless it is spared.
func (s *share) take(lease time.Duration, done func(engine.Taken)) {
	if s.spared != nil {
		done(engine.Taken{Err: s.spared})
		return
	}
	s.server.ask()
	s.Take(lease, done)
}

func (s *share) release(keepUntil time.Time, to engine.Reporter) {
	s.server.addBacklog(1)
	s.Release(keepUntil, engine.ReportFunc(func(err error) {
		s.server.addBacklog(-1)
		to.Report(err)
	}))
}

// onSecond returns a function that calls act when it is given a server for the second
// time. A server's own answer and the majority's can come in either order.
func (a *attempt) onSecond(act func(*share)) func(server int) {
	calls := make([]atomic.Int32, len(a.shares))
	return func(server int) {
		if calls[server].Add(1) == 2 {
			act(&a.shares[server])
		}
	}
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

	// The next holder's majority overlaps this one somewhere, and must meet the
	// fence there. Late grants take part, in case an early server now hangs.
	var fence int64
	taking, raising := ballot(grace), ballot(0)
	raise := a.onSecond(func(s *share) {
		if answer := s.answer.Load(); answer.Err != nil || answer.Fence >= fence {
			raising.Report(answer.Err)
		} else {
			s.Raise(fence, raising.Report)
		}
	})
	for i := range a.shares {
		s := &a.shares[i]
		s.take(g.settings.Length, func(answer engine.Taken) {
			if answer.Err == nil || refused(answer.Err) {
				s.server.answered(time.Since(a.start))
			}
			if answer.Err == nil {
				s.confirmed(a.start.Add(g.settings.Length))
			}
			s.answer.Store(&answer)
			raise(i)
			if taking.Report(answer.Err); answer.Err == nil {
				g.catchUp(s.Token)
			}
		})
	}
	if err := outcome(); err != nil {
		return err
	}

	for _, answer := range a.answers() {
		fence = max(fence, answer.Fence) // a failed one is harmless: a higher fence is safe
	}
	raising.grace = longGrace + 2*time.Since(a.start) // some answers are in at once, and the rest take a round trip
	for i := range a.shares {
		raise(i)
	}
	switch err := outcome(); {
	case errors.Is(err, errs.ErrLost) || err == nil && g.settings.TooLate(a.start):
		return errs.ErrLate
	case err != nil:
		return err
	}
	return g.hold(a, fence)
}

// answers returns those that have come so far.
func (a *attempt) answers() (answers []*engine.Taken) {
	for i := range a.shares {
		if answer := a.shares[i].answer.Load(); answer != nil {
			answers = append(answers, answer)
		}
	}
	return answers
}

func (a *attempt) gotAny() bool {
	return slices.ContainsFunc(a.answers(), func(answer *engine.Taken) bool { return answer.Err == nil })
}

// retryIn is the longest that the next attempt may be put off.
func (a *attempt) retryIn() time.Duration {
	wait := poll.Every
	for _, v := range a.answers() {
		if errors.Is(v.Err, errs.ErrBusy) {
			wait = min(wait, v.Wait+time.Millisecond)
		} else if v.Err != nil {
			wait = min(wait, poll.Deaf)
		}
	}
	return wait
}

// undo releases the attempt everywhere.
func (a *attempt) undo() (receipts engine.Receipts) {
	for i := range a.shares {
		outcome := engine.NewOutcome()
		a.shares[i].release(time.Time{}, outcome)
		receipts = append(receipts, outcome)
	}
	return receipts
}
