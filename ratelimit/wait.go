package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lockers"
	"github.com/keyhold-go/keyhold/internal/transport"
)

const (
	// horizon is the script's: the longest queue behind which it takes a
	// reservation. It bounds what a crowd of cancelled waiters can waste.
	horizon = time.Second
	// endless is more patience than any wait needs.
	endless = 3 * maxRefill
)

// Wait is [Limiter.WaitN] for one event.
func (l *Limiter) Wait(ctx context.Context) (Result, error) { return l.WaitN(ctx, 1) }

// WaitN returns once n events may happen, having counted them. It reserves its
// turn and sleeps until then, so waiters do not race each other, and neither
// Allow nor smaller waits overtake it. Behind more than a second of reservations,
// it sleeps first and then asks again.
//
// If the turn would come after ctx's deadline, it fails at once with
// [context.DeadlineExceeded] and the Result of a refusal. A cancelled wait gives
// its events back unless another has reserved behind it. It rides out an outage
// for up to the client's TTL.
func (l *Limiter) WaitN(ctx context.Context, n int) (Result, error) {
	if err := l.check(ctx, n); err != nil {
		return Result{}, lockers.Fail("wait", l.name, err)
	}
	result, err := l.wait(ctx, n)
	return result, lockers.Fail("wait", l.name, err)
}

func (l *Limiter) wait(ctx context.Context, n int) (Result, error) {
	receipt := newReceipt() // one for all attempts, so that they spend once between them
	v, reserved, err := l.reserve(ctx, n, receipt)
	if err == nil {
		err = l.client.Sleep(ctx, v.RetryAfter)
	}
	switch {
	case err == nil:
		return Result{Allowed: true, Remaining: v.Remaining, ResetAfter: max(v.ResetAfter-v.RetryAfter, 0)}, nil
	case reserved:
		undo := l.call("undo", n, 0, receipt)
		undo.Done = func(transport.Result) {} // failing only wastes the events
		l.client.Transport.Persist(context.Background(), undo)
	}
	if v.Allowed {
		return Result{}, err
	}
	return v.Result, err
}

// reserve asks until it is granted a turn. Even with an error, reserved says
// that Redis may have given one.
func (l *Limiter) reserve(ctx context.Context, n int, receipt string) (v verdict, reserved bool, err error) {
	var (
		failures int
		outage   time.Time // when the first of the failures was sent
	)
	for {
		patience := endless
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(max(time.Until(deadline), 0), endless)
		}
		if failures == 0 {
			outage = time.Now()
		}
		r, failed := l.client.Do(ctx, l.call("take", n, patience, receipt))
		reserved = reserved || r.Unanswered
		var pause time.Duration
		if failed != nil {
			if r.Permanent || !errors.Is(failed, engine.ErrUnavailable) || time.Since(outage) >= l.client.TTL {
				return verdict{}, reserved, failed
			}
			failures++
			pause = l.client.Transport.Backoff(failures + transport.Attempts)
		} else {
			if v, failures = parseVerdict(r), 0; v.Allowed {
				return v, true, nil
			}
			if v.RetryAfter > patience {
				return v, reserved, fmt.Errorf("%w: the turn is %v away", context.DeadlineExceeded, v.RetryAfter)
			}
			pause = v.queue - rand.N(horizon) // spread out, and back before the queue is empty
		}
		if err := l.client.Sleep(ctx, pause); err != nil {
			return verdict{}, reserved, errors.Join(err, failed)
		}
	}
}
