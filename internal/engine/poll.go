package engine

import (
	"container/list"
	"errors"
	"iter"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// poll asks Redis on behalf of all the lock's waiters, with one call however many
// they are. That keeps their places alive, and covers for a lost message.
func (l *lockState) poll() {
	busy, name := l.contention, l.keys[0][len(l.client.Space):]
	switch r := l.sharedRequest; {
	case busy == nil:
	case l.waiters == 0:
		l.endContention()
	case busy.queued.Len() > 0:
		first := busy.queued.Front().Value.(*request)
		busy.selfWait.Note(l.client, name, first.place.holder)
		busy.pollHeaviest(first)
		for r := range inQueueFrom(busy.queued.Front()) {
			// Places that are half over cannot wait for the background's share of a backlog.
			if time.Since(busy.sent) > time.Duration(r.period)*placeLife/2 {
				r.poll(transport.Passing)
			} else {
				r.poll(transport.Background)
			}
			return
		}
		busy.poller.Within(l.client.pace.Deaf()) // they are all joining again
	case r != nil && r.state == held:
		busy.selfWait.Note(l.client, name, r.token.owner)
		r.poll(transport.Background)
	}
}

// poll never creates a place. For a request that is held it asks whether the grant
// is still there, for the sake of the waiters behind it. One unsent poll is enough.
func (r *request) poll(priority transport.Priority) {
	switch t := &r.token; {
	case t.unsent.Queued():
		t.client.Transport.Hurry(t.unsent, priority)
	case r.inQueue():
		r.sendPoll("poll", priority)
	case r.state == held && r.firstLocal() != nil:
		call := t.lockOnly(t.call(operation{verb: "renew", need: t.need}, t.owner, r.checked))
		call.Priority = priority
		t.send(call)
	}
}

func (r *request) sendPoll(verb string, priority transport.Priority) {
	r.polling = true
	r.token.send(r.call(verb, priority, r.polled))
}

func (r *request) polled(result transport.Result) {
	r.token.forgetSent()
	if r.polling = false; !r.inQueue() {
		return
	}
	if r.token.releasing != nil {
		r.lock.contention.poller.Within(poll.Deaf) // it was withdrawn, and the other places still need a poll
		return
	}
	busy, behind, announced := r.lock.contention, r.place.element.Next(), r.state == confirming
	if r.onAnswer(result); r.inQueue() || announced && r.state == held || readAnswer(result.Reply).status == statusLeft {
		return
	}
	// What happened to this one unannounced may have happened to those behind it.
	pollFrom(behind, 2)
	if errors.Is(result.Cause(), errs.ErrInvalid) {
		busy.poller.Within(poll.Deaf) // for the next heaviest
	}
	if readAnswer(result.Reply).earlier {
		r.token.client.suspectInbox()
	}
}

func (r *request) checked(result transport.Result) {
	r.token.forgetSent()
	switch err := stillHeld(result); {
	case errors.Is(err, errs.ErrGone):
		r.token.client.post(ReportFunc(r.lease.End), err)
	case r.state != held || r.firstLocal() == nil:
	case err != nil:
		r.onFailure(err)
	default:
		r.recovered(false, true)
		r.answerWaiters()
	}
}

// pollOthersAfterFault follows each answer. The first one after an outage or a new
// subscription may be from a replica that was promoted without some of the places.
func (r *request) pollOthersAfterFault() {
	busy, c := r.lock.contention, r.token.client
	resubscribed := c.confirmUpTo > 0 && busy.sent.Before(c.inbox.changed) && busy.repolled.Before(c.inbox.changed)
	if busy.outage.Err == nil && !resubscribed {
		return
	}
	busy.repolled = time.Now()
	for e := busy.queued.Front(); e != nil; e = e.Next() {
		if other := e.Value.(*request); other != r && !other.polling {
			other.poll(transport.Background)
		}
	}
}

// pollHeaviest finds out whether a new limit has ruled out a request behind the first.
func (c *contention) pollHeaviest(first *request) {
	heaviest := first
	if c.heaviest <= first.waiter.asked.Weight {
		return
	}
	for e := c.queued.Front(); e != nil; e = e.Next() {
		if r := e.Value.(*request); r.waiter.asked.Weight > heaviest.waiter.asked.Weight {
			heaviest = r
		}
	}
	if c.heaviest = heaviest.waiter.asked.Weight; heaviest != first {
		pollFrom(heaviest.place.element, 1)
	}
}

// pollFrom polls for n requests from e on that have no poll under way.
func pollFrom(e *list.Element, n int) {
	for r := range inQueueFrom(e) {
		if !r.polling {
			r.poll(transport.Background)
			if n--; n == 0 {
				return
			}
		}
	}
}

// inQueueFrom skips the requests that are joining again, and looks at 128 at most.
func inQueueFrom(e *list.Element) iter.Seq[*request] {
	return func(yield func(*request) bool) {
		for i := 0; e != nil && i < 128; i, e = i+1, e.Next() {
			if r := e.Value.(*request); r.inQueue() && !yield(r) {
				return
			}
		}
	}
}
