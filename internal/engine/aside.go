package engine

import (
	"context"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// This file keeps a lock from being handed to a waiter who is about to give up. In a queue
// that is longer than its waiters' patience, the head always is. Each grant would then reach
// a caller who has left, and nobody would ever hold the lock. So shortly before its deadline
// a waiter steps aside for the others, and sits out the rest of its wait.

const (
	// longestSlack covers a late timer, and leaves a context some time for the work.
	longestSlack = 50 * time.Millisecond
	// memberTrips is how many round trips a multi-lock may need once it has one member.
	memberTrips = 4
)

// Notice returns how long before the end of a wait its waiter should step aside.
func (c *Client) Notice(wait time.Duration) time.Duration { return c.notice(wait, 1) }

func (c *Client) notice(wait time.Duration, trips int64) time.Duration {
	return min(time.Duration(trips)*c.Transport.Latency()+min(wait/10, longestSlack), wait/2)
}

// steppedAside is the outcome of such a waiter, with what to say when its Wait is over.
type steppedAside struct{ error }

// awaitNotice returns when it is time to step aside, or sooner if the wait is over.
func (w *waiter) awaitNotice(ctx context.Context, due time.Time) (over bool, _ error) {
	wait, trips := time.Until(due), int64(1)
	if w.member {
		trips = memberTrips
	}
	// The link is judged anew at each step. A new client knows nothing of it, and a stall passes.
	timer := time.NewTimer(wait / 2)
	defer timer.Stop()
	for {
		select {
		case err := <-w.outcome:
			return true, err
		case <-ctx.Done():
			return true, w.cancel(ctx.Err())
		case <-timer.C:
		}
		left := time.Until(due) - w.lock.client.notice(wait, trips)
		if left <= 0 {
			return false, nil
		}
		timer.Reset(left)
	}
}

// stepAside needs the mutex. A waiter with nobody behind it harms nobody by staying.
func (w *waiter) stepAside() {
	if w.state == finished || w.lock.outage() != nil {
		return
	}
	r := w.servedBy()
	behind := r.firstLocal() != nil && (w.local == nil || w.local.Next() != nil)
	switch {
	case behind && w.state == waiting && (w.local != nil || r.state != confirming):
		r.dismiss(w, steppedAside{r.obstacle(w)})
	case !behind && w.local == nil && r.state == queued:
		w.leaving = true
		r.leave()
	default:
		w.leaving = true // it is asked again when Redis gives it a place
	}
}

// leave gives up r's place if others are in Redis's queue. Unlike a release, it keeps a
// grant that is already on its way, so none is wasted.
func (r *request) leave() {
	if !r.left {
		r.left = true
		r.sendPoll("leave", transport.Passing)
	}
}

// onLeft follows the removal of r's place. A waiter that has come since takes over its rank.
func (r *request) onLeft(holder string) {
	if r.token.footprint == stored {
		r.token.footprint = nothing // so that the release needs no call
	}
	if w := r.waiter; w.leaving {
		if holder != "" {
			r.place.holder = holder
		}
		r.dismiss(w, steppedAside{r.obstacle(w)})
	}
	if r.state != ended {
		r.rejoin(false)
	}
}

// sitOut waits for the end that the caller has asked for.
func (w *waiter) sitOut(ctx context.Context, expired <-chan time.Time, obstacle error) error {
	select {
	case <-expired:
		return obstacle
	case <-ctx.Done():
		return ctx.Err()
	case <-w.lock.client.closing:
		return errs.ErrClosed
	}
}
