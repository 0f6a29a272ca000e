package redlock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/pubsub"
)

const (
	// longGrace is for a question that will not be asked again.
	longGrace = 250 * time.Millisecond
	// A waiter that hears every server's releases polls slowly, and otherwise quickly.
	slowPoll  = time.Second
	quickPoll = 50 * time.Millisecond
	// tidyWait is how long a caller that gives up waits for its minority to be undone.
	tidyWait = 20 * time.Millisecond
)

var errSlow = fmt.Errorf("%w: no majority confirmed the lock within its lease", engine.ErrUnavailable)

// An attempt asks every server once, under a token of its own.
type attempt struct {
	tokens []*engine.Token

	mu      sync.Mutex // guards answers
	answers []answer
}

type answer struct {
	engine.Taken
	node int
}

// Await implements [engine.Grant].
func (g *grant) Await(ctx context.Context, deadline time.Time) error {
	err := engine.ErrClosed
	if g.attach() {
		err = g.contend(ctx, deadline)
	}
	if err != nil {
		g.detach()
	}
	return err
}

func (g *grant) contend(ctx context.Context, deadline time.Time) error {
	var releases *releases
	defer func() { releases.close() }()
	var downSince time.Time
	for round := 0; ; round++ {
		grace := min(time.Millisecond<<min(round+2, 10), longGrace)
		if round == 0 && (g.try || !deadline.IsZero()) {
			grace = longGrace
		}
		a := new(attempt)
		err := g.attempt(ctx, a, grace)
		if err == nil {
			return nil
		}
		undone := a.undo()
		if errors.Is(err, engine.ErrBusy) {
			downSince = time.Time{}
		} else if downSince.IsZero() {
			downSince = time.Now()
		}
		hopeless := a.permanent() > len(g.nodes)-g.majority() || !downSince.IsZero() && time.Since(downSince) > g.description.TTL
		if !g.try && !hopeless {
			if releases == nil {
				releases = g.listen()
			}
			if err = g.pause(ctx, deadline, releases, a.retryIn(releases.heard()), round, err); err == nil {
				continue
			}
		}
		_ = undone.Wait(context.Background(), time.Now().Add(tidyWait)) // it goes on behind
		return err
	}
}

func (g *grant) attempt(ctx context.Context, a *attempt, grace time.Duration) error {
	owner, start := g.nodes[0].Client.Mint(), time.Now()
	decided := make(chan tally, 1)
	b := g.ballot(grace, func(t tally) { decided <- t })
	a.tokens = make([]*engine.Token, len(g.nodes))
	for i := range g.nodes {
		a.tokens[i] = g.nodes[i].NewToken(owner)
		a.tokens[i].Take(g.terms.Lease, func(taken engine.Taken) {
			a.mu.Lock()
			a.answers = append(a.answers, answer{taken, i})
			a.mu.Unlock()
			b.Report(taken.Err)
		})
	}
	t, err := g.verdict(ctx, decided)
	if err == nil {
		err = t.err(t.refusal)
	}
	if err != nil {
		return err
	}

	// The next holder's majority overlaps this one somewhere, and must meet the fence there.
	granted := slices.DeleteFunc(a.sofar(), func(v answer) bool { return v.Err != nil })
	fence := slices.MaxFunc(granted, func(x, y answer) int { return int(x.Fence - y.Fence) }).Fence
	raising := g.ballot(grace, func(t tally) { decided <- t })
	raising.tally.voters = len(granted)
	for _, v := range granted {
		if v.Fence == fence {
			raising.Report(nil)
		} else {
			a.tokens[v.node].Raise(fence, raising.Report)
		}
	}
	if t, err = g.verdict(ctx, decided); err != nil {
		return err
	}
	if !t.carried() {
		return errSlow
	}
	return g.hold(a, owner, fence, start)
}

func (g *grant) verdict(ctx context.Context, decided <-chan tally) (tally, error) {
	select {
	case t := <-decided:
		return t, nil
	case <-ctx.Done():
		return tally{}, ctx.Err()
	case <-g.closed:
		return tally{}, engine.ErrClosed
	}
}

func (a *attempt) sofar() []answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.answers)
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

// undo releases the attempt everywhere. Its receipt comes once every server has answered.
func (a *attempt) undo() engine.Receipt {
	receipt := make(chan error, 1)
	b := &ballot{decide: func(tally) { receipt <- nil }, tally: tally{voters: len(a.tokens), needed: len(a.tokens)}}
	for _, t := range a.tokens {
		t.Release(time.Time{}, anyAnswer{b})
	}
	return receipt
}

type anyAnswer struct{ *ballot }

func (a anyAnswer) Report(error) { a.ballot.Report(nil) }

// pause waits for a release or for poll, and then a random while, so that
// waiters do not split the servers among them. It returns nil to try again.
func (g *grant) pause(ctx context.Context, deadline time.Time, r *releases, poll time.Duration, round int, obstacle error) error {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	jitter := rand.N(min(500*time.Microsecond<<min(round, 10), quickPoll))
	woken, timer := r.woken, time.NewTimer(poll+jitter/2)
	defer timer.Stop()
	for {
		select {
		case <-woken:
			woken = nil
			timer.Reset(jitter)
		case <-timer.C:
			select {
			case <-r.woken: // the attempt to come covers it
			default:
			}
			return nil
		case <-expired:
			return obstacle
		case <-g.closed:
			return engine.ErrClosed
		case <-ctx.Done():
			if errors.Is(obstacle, engine.ErrUnavailable) {
				return fmt.Errorf("%w, while %w", ctx.Err(), obstacle)
			}
			return ctx.Err()
		}
	}
}

// releases hears the lock being released on any server.
type releases struct {
	woken         chan struct{}
	subscriptions []*pubsub.Subscription
}

func (g *grant) listen() *releases {
	r := &releases{woken: make(chan struct{}, 1)}
	wake := func() {
		select {
		case r.woken <- struct{}{}:
		default:
		}
	}
	for i := range g.nodes {
		r.subscriptions = append(r.subscriptions, g.nodes[i].OnRelease(wake))
	}
	wake() // a release may have come before the subscriptions did
	return r
}

func (r *releases) heard() bool {
	return !slices.ContainsFunc(r.subscriptions, func(s *pubsub.Subscription) bool { return !s.Live() })
}

func (r *releases) close() {
	if r != nil {
		for _, s := range r.subscriptions {
			s.Close()
		}
	}
}
