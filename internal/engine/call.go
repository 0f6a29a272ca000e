package engine

import (
	"context"
	"errors"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// Ready returns why no call should be made now, if there is a reason.
func (c *Client) Ready(ctx context.Context) error {
	if ctx == nil {
		return errs.Invalid("the context is nil")
	}
	select {
	case <-c.closing:
		return errs.ErrClosed
	default:
		return ctx.Err()
	}
}

// Do sends a call that is safe to run twice, and waits for its result. It makes a
// few attempts, but does not ride out an outage. It sets the call's Done.
func (c *Client) Do(ctx context.Context, call *transport.Call) (transport.Result, error) {
	if err := c.Ready(ctx); err != nil {
		return transport.Result{Unsent: true}, err
	}
	results := make(chan transport.Result, 1)
	deadline, _ := ctx.Deadline()
	call.Expires, call.Done = expiry(deadline), func(r transport.Result) { results <- r }
	c.Transport.Persist(call, func() bool { return ctx.Err() == nil })
	select {
	case r := <-results:
		if r.Err != nil {
			return r, errors.Join(ctx.Err(), r.Cause())
		}
		return r, nil
	case <-ctx.Done():
		return c.abandon(call, results), ctx.Err()
	case <-c.closing:
		return c.abandon(call, results), errs.ErrClosed
	}
}

// abandon keeps a call from being sent, and says whether it may have run.
func (c *Client) abandon(call *transport.Call, results chan transport.Result) transport.Result {
	if call.Queued() {
		c.locked(func() { c.Transport.Withdraw(call) })
	}
	select {
	case r := <-results:
		if errors.Is(r.Err, transport.ErrWithdrawn) {
			return r
		}
	default:
	}
	return transport.Result{Unanswered: true}
}

// Sleep returns nil after d, or sooner with ctx's error or ErrClosed.
func (c *Client) Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.closing:
		return errs.ErrClosed
	}
}
