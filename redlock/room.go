package redlock

import (
	"errors"
	"sync"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// A room is the goroutines that wait for one lock on the same clients. Only the one
// that has the turn makes attempts, so a release costs the same however many wait.
type room struct {
	*poll.Room
	turn     chan struct{}   // full while a waiter has the turn
	selfWait engine.SelfWait // belongs to that waiter

	mu       sync.Mutex // guards the fields below, which are what the latest attempts met
	obstacle error
	outage   retry.Outage
}

func (q *quorum) newRoom(r *poll.Room) *room {
	for i := range q.nodes {
		r.Listen(q.clients[i].Hub, q.nodes[i].ReleaseChannel())
	}
	return &room{Room: r, turn: make(chan struct{}, 1)}
}

func (r *room) latest() (_ retry.Outage, obstacle error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outage, r.obstacle
}

// note records the outcome of the waiter's latest attempt. To the others, one that
// won or was too late is a holder in their way.
func (w *waiter) note(r *room, err error) {
	late := errors.Is(err, errs.ErrLate)
	if late {
		w.late.Add(err)
	} else {
		w.late = retry.Outage{}
	}
	if late || err == nil {
		err = errs.Busy(w.latest.owner)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.obstacle = err; errs.IsOutage(err) {
		r.outage.Add(err)
	} else {
		r.outage = retry.Outage{}
	}
}
