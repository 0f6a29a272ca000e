package latch

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// A reader reads one latch for all of one client's waiters. A message only makes
// it read, so that nothing but the stored count ever lets a waiter through.
type reader struct {
	*poll.Room
	upcoming atomic.Pointer[reading] // that has not been sent yet
}

// A reading is one answer from Redis. Its other fields are set before done is closed.
type reading struct {
	done  chan struct{}
	sent  time.Time
	state state
	err   error
	next  *reading
}

func newReading() *reading { return &reading{done: make(chan struct{})} }

func (l *Latch) wait(ctx context.Context) error {
	shared, leave := poll.Enter(l.client.Rooms, "latch:"+l.name, func(room *poll.Room) *reader {
		shared := &reader{Room: room}
		shared.upcoming.Store(newReading())
		go shared.run(l)
		return shared
	})
	defer leave()
	// A reading that is already under way could be the zero of a round that had been
	// replaced before this waiter came.
	r := shared.upcoming.Load()
	shared.Wake()

	var mine round
	for outage := new(retry.Outage); ; r = r.next {
		select {
		case <-r.done:
		case <-l.client.Closing():
			return errs.ErrClosed
		case <-ctx.Done():
			return errors.Join(ctx.Err(), outage.Err)
		}
		if r.err != nil {
			if outage.Since = cmp.Or(outage.Since, r.sent); l.client.Retry.Again(outage, r.err) {
				continue
			}
			return r.err
		}
		if *outage = (retry.Outage{}); mine == (round{}) {
			if mine = r.state.round; r.state.missing() != nil {
				return ErrNotSet
			}
		}
		if left, err := r.state.leftOf(mine); left == 0 {
			return err
		}
	}
}

func (shared *reader) run(l *Latch) {
	for outage := new(retry.Outage); ; {
		select {
		case <-shared.Due:
		case <-shared.Context.Done():
			return
		}
		next := newReading()
		r := shared.upcoming.Swap(next)
		r.sent, r.next = time.Now(), next
		r.state, r.err = l.send(shared.Context, operation{verb: "read"})
		close(r.done)

		if r.err != nil {
			outage.Add(r.err)
			shared.Within(l.client.Retry.Pause(outage))
		} else if *outage = (retry.Outage{}); r.state.count > 0 {
			if !shared.Listens() { // only now, so that a finished latch costs no connection
				shared.Listen(l.client.Hub, l.channel())
			}
			shared.Within(r.state.left + time.Millisecond)
		}
	}
}
