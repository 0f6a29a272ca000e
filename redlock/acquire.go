package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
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

// errOverdue cuts short an attempt other than the first.
var errOverdue = errors.New("the wait is over")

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
	var (
		selfWait  engine.SelfWait
		obstacle  error
		downSince time.Time
		expired   <-chan time.Time // unset during the first attempt
	)
	for round := 0; ; round++ {
		grace := min(time.Millisecond<<min(round+2, 10), longGrace)
		if round == 0 && (g.try || !deadline.IsZero()) {
			grace = longGrace
		}
		a := g.newAttempt()
		if a == nil {
			return engine.ErrClosed
		}
		err := g.attempt(ctx, a, grace, expired)
		if err == nil {
			return nil
		}
		undone := a.undo()
		if holder, busy := errors.AsType[engine.Busy](err); busy {
			selfWait.Note(g.nodes[0].Client, g.description.Name, string(holder))
			obstacle, downSince = err, time.Time{}
		} else if errors.Is(err, engine.ErrUnavailable) {
			obstacle, downSince = err, cmp.Or(downSince, time.Now())
		}
		hopeless := a.permanent() > len(g.nodes)-g.majority() || !downSince.IsZero() && time.Since(downSince) > g.description.TTL
		if !g.try && !hopeless && ctx.Err() == nil && !errors.Is(err, errOverdue) && !errors.Is(err, engine.ErrClosed) {
			if round == 0 {
				releases = g.listen()
				if !deadline.IsZero() {
					expired = time.After(time.Until(deadline))
				}
			}
			if err = g.pause(ctx, expired, releases, a.retryIn(releases.heard()), round); err == nil {
				continue
			}
		}
		_ = undone.Wait(context.Background(), time.Now().Add(tidyWait)) // it goes on behind
		switch {
		case errors.Is(err, errOverdue):
			return cmp.Or(obstacle, errSlow)
		case ctx.Err() != nil && errors.Is(err, ctx.Err()) && errors.Is(obstacle, engine.ErrUnavailable):
			return fmt.Errorf("%w, while %w", err, obstacle)
		}
		return err
	}
}

// pause waits for a release or for poll, and then a random while, so that
// waiters do not split the servers among them. It returns nil to try again.
func (g *grant) pause(ctx context.Context, expired <-chan time.Time, r *releases, poll time.Duration, round int) error {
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
			return errOverdue
		case <-g.closed:
			return engine.ErrClosed
		case <-ctx.Done():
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
