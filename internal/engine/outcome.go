package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

const (
	// Patience is how long Unlock and Close wait for Redis. It leaves room within
	// the five seconds that they promise.
	Patience = 4500 * time.Millisecond
	// LeaveWait is how long a caller that gives up waits for its clean-up. On a
	// healthy server its next call then does not find itself in the way.
	LeaveWait = 20 * time.Millisecond
	// CleanUpWait is the same for a caller that held something.
	CleanUpWait = 250 * time.Millisecond
)

// ErrUnconfirmed is the outcome of a call that is still being tried.
var ErrUnconfirmed = errs.Unavailable(errors.New("it has not confirmed the call in time"))

// A Reporter takes the outcome of a call. It is called with no mutex of the
// engine held, and must not block.
type Reporter interface{ Report(error) }

// ReportFunc is a function as a Reporter.
type ReportFunc func(error)

// Report implements [Reporter].
func (f ReportFunc) Report(err error) { f(err) }

// A Receipt is a call that goes on whether or not anyone waits for it.
type Receipt interface {
	// Wait returns the outcome, or ctx's error, or ErrUnavailable at the deadline.
	Wait(ctx context.Context, deadline time.Time) error
}

// An Outcome is a Reporter at one end and a Receipt at the other.
type Outcome chan error

// Done is the Outcome of what needed no call, and of a call that nobody asks about.
var Done Outcome

// NewOutcome returns an Outcome with room for one report.
func NewOutcome() Outcome { return make(Outcome, 1) }

// Report implements [Reporter].
func (o Outcome) Report(err error) {
	select {
	case o <- err:
	default:
	}
}

// Wait implements [Receipt].
func (o Outcome) Wait(ctx context.Context, deadline time.Time) error {
	if o == nil {
		return nil
	}
	select {
	case err := <-o:
		return err
	default:
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case err := <-o:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return ErrUnconfirmed
	}
}

// Receipts is a Receipt for several calls.
type Receipts []Receipt

// Wait returns the worst outcome: a loss, or else a delay.
func (receipts Receipts) Wait(ctx context.Context, deadline time.Time) (worst error) {
	for _, r := range receipts {
		if err := r.Wait(ctx, deadline); err != nil && !errors.Is(worst, errs.ErrLost) {
			worst = err
		}
	}
	return worst
}

// WaitFor gives a clean-up d to finish. It goes on behind if that is too short.
func WaitFor(r Receipt, d time.Duration) { _ = r.Wait(context.Background(), time.Now().Add(d)) }
