package redlock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
)

const (
	// shortGrace is for a question that will be asked again, and longGrace for one that will not.
	shortGrace = 4 * time.Millisecond
	longGrace  = 250 * time.Millisecond
	// A waiter that hears every server's releases polls slowly, and otherwise quickly.
	slowPoll  = time.Second
	quickPoll = 50 * time.Millisecond
	// tidyWait is how long a caller that gives up waits for its minority to be undone.
	tidyWait = 20 * time.Millisecond
)

var errSlow = fmt.Errorf("%w: no majority confirmed the lock within its lease", engine.ErrUnavailable)

// errOverdue cuts short whatever follows the first attempt.
var errOverdue = errors.New("the wait is over")

// errYield sends a waiter to the back of the lobby: a longer lease may do better.
var errYield = errors.New("the next waiter's turn")

// Await implements [engine.Grant].
func (g *grant) Await(ctx context.Context, deadline time.Time) error {
	err := engine.ErrClosed
	if g.attach() {
		err = g.acquire(ctx, deadline)
	}
	if err != nil {
		g.detach()
		if g.latest != nil {
			_ = g.latest.undo().Wait(context.Background(), time.Now().Add(tidyWait)) // it goes on behind
		}
	}
	return err
}

func (g *grant) acquire(ctx context.Context, deadline time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	arrived, grace := time.Now(), shortGrace
	if g.try || !deadline.IsZero() && deadline.Sub(arrived) < slowPoll {
		grace = longGrace
	}
	again, err := g.tryOnce(ctx, grace, nil)
	if !again || g.try {
		return err
	}
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	l := g.enterLobby()
	defer l.leave()
	l.note(err)
	for err = errYield; errors.Is(err, errYield); {
		err = g.contend(ctx, l, arrived, expired)
	}
	switch _, obstacle := l.state(); {
	case errors.Is(err, errOverdue):
		return obstacle
	case err != nil && errors.Is(err, ctx.Err()) && errors.Is(obstacle, engine.ErrUnavailable):
		return fmt.Errorf("%w, while %w", err, obstacle)
	}
	return err
}

// tryOnce undoes an attempt that fails, and says whether another could do better.
func (g *grant) tryOnce(ctx context.Context, grace time.Duration, expired <-chan time.Time) (again bool, err error) {
	a := g.newAttempt()
	if a == nil {
		return false, engine.ErrClosed
	}
	if err = g.attempt(ctx, a, grace, expired); err == nil {
		return false, nil
	}
	a.undo()
	g.obstructed = 0
	if a.shared() {
		g.obstructed = min(time.Since(a.start), longGrace)
	}
	refused := errors.Is(err, engine.ErrBusy) || errors.Is(err, engine.ErrUnavailable)
	return refused && a.permanent() <= len(g.nodes)-g.majority(), err
}

func (g *grant) contend(ctx context.Context, l *lobby, arrived time.Time, expired <-chan time.Time) error {
	select {
	case l.desk <- struct{}{}:
		defer func() { <-l.desk }()
	case <-expired:
		return errOverdue
	case <-g.closed:
		return engine.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	l.wake() // a release may have come while nobody was at the desk
	for {
		down, obstacle := l.state()
		if ttl := g.description.TTL; down > ttl && time.Since(arrived) > ttl {
			return obstacle
		}
		if holder, busy := errors.AsType[engine.Busy](obstacle); busy {
			l.selfWait.Note(g.nodes[0].Client, g.description.Name, string(holder))
		}
		if err := g.pause(ctx, l, expired); err != nil {
			return err
		}
		again, err := g.tryOnce(ctx, g.grace(), expired)
		if err == nil {
			l.note(engine.Busy(g.Owner()))
		}
		if !again {
			return err
		}
		if l.note(err); errors.Is(err, errSlow) {
			return errYield
		}
	}
}

// grace waits for a server that has proved slow, and not for one that is silent.
func (g *grant) grace() time.Duration {
	var slowest int64
	for i := range g.took {
		slowest = max(slowest, g.took[i].Load())
	}
	return min(shortGrace+2*time.Duration(slowest), longGrace)
}

// pause waits for a release or the next poll, and then a random while, so that
// processes do not split the servers among them. On average that is longer than
// the last attempt stood in the others' way, or two could block each other for ever.
func (g *grant) pause(ctx context.Context, l *lobby, expired <-chan time.Time) error {
	g.pauses++
	jitter := rand.N(min(250*time.Microsecond<<min(g.pauses, 10), quickPoll) + 2*g.obstructed)
	woken, timer := l.woken, time.NewTimer(g.latest.retryIn(l.hears())+jitter/2)
	defer timer.Stop()
	for {
		select {
		case <-woken:
			woken = nil
			timer.Reset(jitter)
		case <-timer.C:
			select {
			case <-l.woken: // the attempt to come covers it
			default:
			}
			return ctx.Err()
		case <-expired:
			return errOverdue
		case <-g.closed:
			return engine.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
