package engine

import (
	"container/list"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// A turn is how long a client may keep an rlock among its own goroutines before
// it goes to the back of Redis's queue.
const (
	turnHolds  = 64
	turnLength = 20 * time.Millisecond
)

// Arrival stamps with a meaning of their own.
const (
	atTail  = 0
	atFront = 1 // the rest of a turn
)

type turn struct {
	began time.Duration // by alarm.Now
	holds int32
	// wasted counts the grants in a row whose waiter had left, and whose settings
	// did not suit the next.
	wasted int32
}

// queueLocally puts w behind the client's one request for an rlock. That costs no
// call, so only one goroutine of each client is ever in Redis's queue.
func (l *lockState) queueLocally(w *waiter) {
	busy := l.contend()
	w.local = busy.local.PushBack(w)
	switch {
	case l.outage() != nil:
		busy.poller.Within(poll.Deaf) // the outage may be over, so it needs an answer of its own
	case l.sharedRequest.state != asking:
		waiterTransitions.Move(&w.state, waiting)
	}
}

// localQueue returns the waiters behind r, oldest first, or nil if there can be none.
func (r *request) localQueue() *list.List {
	if l := r.lock; l.sharedRequest == r && l.contention != nil {
		return &l.contention.local
	}
	return nil
}

func (r *request) firstLocal() *waiter {
	if local := r.localQueue(); local != nil && local.Len() > 0 {
		return local.Front().Value.(*waiter)
	}
	return nil
}

// leaveLocalQueue returns w, which may be nil.
func (w *waiter) leaveLocalQueue() *waiter {
	if w != nil && w.local != nil {
		w.lock.contention.local.Remove(w.local)
		w.local = nil
	}
	return w
}

func (r *request) startTurn() {
	if l := r.lock; l.sharedRequest == r && r.place.stamp != atFront {
		l.turn.began, l.turn.holds = alarm.Now(), 0
	}
}

func (r *request) countHold() {
	if l := r.lock; l.sharedRequest == r {
		l.turn.holds, l.turn.wasted = l.turn.holds+1, 0
	}
}

func (t turn) over() bool { return t.holds >= turnHolds || alarm.Now()-t.began >= turnLength }

// passOn ends the hold on r. Within a turn the lock stays with this client: at no
// cost if the next waiter can use r as it is, or else by one call.
func (r *request) passOn(keepUntil time.Time, outcome Outcome) Receipt {
	next := r.firstLocal()
	switch {
	case next == nil || !keepUntil.IsZero():
		r.token.release(keepUntil, outcome)
		r.endForNext()
	case !r.lock.turn.over() && r.fences > 0 && next.settings == *r.settings && r.token.canChangeHands() && r.lease.PassTo(next.holder):
		r.wake(next)
		return Done
	default:
		r.swap(next.leaveLocalQueue(), outcome)
	}
	return outcome
}

// endForNext ends r, and asks afresh for the first local waiter, if there is one.
func (r *request) endForNext() {
	if next := r.end(r.firstLocal().leaveLocalQueue()); next != nil {
		next.ask(transport.Fresh, 0)
	}
}

// askAgainFor gives back a grant whose settings are not those of w. Under overload
// the oldest waiter keeps leaving before its grant comes, and then the newest has
// the best chance.
func (r *request) askAgainFor(w *waiter) {
	if r.lock.turn.wasted++; r.lock.turn.wasted > 1 {
		local := r.localQueue()
		w.local = local.PushFront(w)
		w = local.Back().Value.(*waiter).leaveLocalQueue()
	}
	r.swap(w, Done)
}

// swap releases r and queues a request for w in one call, at the front if the turn
// goes on. The call names both tokens, so a duplicate of it cannot free the new one.
func (r *request) swap(w *waiter, outcome Outcome) {
	old := &r.token
	if old.mayStillLand() {
		old.release(time.Time{}, outcome) // it needs a tombstone, which a swap does not leave
		r.end(w).ask(transport.Fresh, 0)
		return
	}
	release := old.beginRelease(time.Time{}, outcome)
	next := r.end(w)
	if !next.lock.turn.over() {
		next.place.stamp = atFront
	}
	next.askForTurn() // whoever has just unlocked may well come back
	next.token.inFlight++
	call := next.call("swap", transport.Handover, func(result transport.Result) {
		if !release.ranInSwap(result) {
			next.place.stamp = atTail
		}
		next.asked(result)
	})
	call.Args[2] = old.owner // the token to release
	old.client.Transport.Send(call)
}
