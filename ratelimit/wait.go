package ratelimit

import (
	"context"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/bridge"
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
func (l *Limiter) WaitN(ctx context.Context, n int) (_ Result, err error) {
	defer func() { err = bridge.Root.Fail("wait", l.name, err) }()
	if err := l.admit(ctx, n); err != nil {
		return Result{}, err
	}
	defer l.client.Leave()
	receipt := newReceipt() // one for all attempts, so that they spend once between them
	a, reserved, err := l.reserve(ctx, n, receipt)
	if err == nil {
		err = l.client.Sleep(ctx, a.RetryAfter)
	}
	switch {
	case err == nil:
		return Result{Allowed: true, Remaining: a.Remaining, ResetAfter: max(a.ResetAfter-a.RetryAfter, 0)}, nil
	case reserved:
		undo := l.call("undo", n, 0, receipt)
		undo.Done = func(transport.Result) {} // failing only wastes the events
		l.client.Transport.Persist(undo, func() bool { return true })
	}
	if a.Allowed {
		return Result{}, err
	}
	return a.Result, err
}

// reserve asks until it is granted a turn. Even with an error, reserved says
// that Redis may have given one.
func (l *Limiter) reserve(ctx context.Context, n int, receipt string) (a answer, reserved bool, err error) {
	for {
		patience := endless
		err = l.client.Retry.Do(ctx, func() error {
			if deadline, ok := ctx.Deadline(); ok {
				patience = min(max(time.Until(deadline), 0), endless)
			}
			r, err := l.client.Do(ctx, l.call("take", n, patience, receipt))
			if reserved = reserved || r.Unanswered; err == nil {
				a = readAnswer(r)
			}
			return err
		})
		switch {
		case err != nil:
			return answer{}, reserved, err
		case a.Allowed:
			return a, true, nil
		case a.RetryAfter > patience:
			return a, reserved, fmt.Errorf("%w: the turn is %v away", context.DeadlineExceeded, a.RetryAfter)
		}
		// The jitter spreads the waiters out, and has them back before the queue is empty.
		if err := l.client.Sleep(ctx, a.queue-l.client.Retry.Jitter(horizon)); err != nil {
			return answer{}, reserved, err
		}
	}
}
