package engine

import (
	"container/list"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
	"github.com/keyhold-go/keyhold/watchdog"
)

const (
	// placeLife is how long a line's places outlast its last poll. It is PLACE in queue.lua.
	placeLife = 3 * time.Second
	// pollEvery keeps the places alive, and covers for a lost message.
	pollEvery = placeLife / 3
	// deafPoll takes its place while no message can be expected.
	deafPoll = 50 * time.Millisecond
	// pollReach bounds the search for a party to poll.
	pollReach = 128
)

// A watch polls for a line's waiters, with one call however many they are.
type watch struct {
	queue list.List // parties with a place in Redis, in Redis's order
	timer *time.Timer
	due   time.Time

	// The latest call that found a place: when it was sent, and what the
	// server's clock read when it ran.
	sent     time.Time
	serverMs int64

	redisson *pubsub.Subscription // while a Redisson client holds the lock
	listens  bool                 // it counts towards the client's inbox
	selfWait SelfWait
	heaviest int // no queued party has a greater weight
}

// attend makes sure that the line is watched.
func (l *line) attend() {
	if l.watch == nil {
		w := &watch{due: time.Now().Add(pollEvery)}
		w.timer = l.client.after(pollEvery, func() {
			if l.watch == w {
				l.tick()
			}
		})
		l.watch = w
	}
}

func (l *line) unwatch() {
	if w := l.watch; w != nil {
		w.timer.Stop()
		w.redisson.Close()
		if w.listens {
			l.client.leaveInbox(l)
		}
		l.watch = nil
	}
}

// pollIn brings the next poll forward to at most d from now.
func (l *line) pollIn(d time.Duration) {
	if w, due := l.watch, time.Now().Add(d); w != nil && due.Before(w.due) {
		w.due = due
		w.timer.Reset(d)
	}
}

// tick does not wait for the last poll, which may be stuck on a dead connection.
func (l *line) tick() {
	w := l.watch
	w.due = time.Now().Add(pollEvery)
	w.timer.Reset(pollEvery)
	p := l.cohort
	switch {
	case w.queue.Len() > 0:
		p = w.queue.Front().Value.(*party)
		if !l.pollFirst() {
			l.pollIn(deafPoll)
		}
		l.pollHeaviest(p)
		w.selfWait.Note(l.client, l.name(), p.holder)
	case p == nil || p.tickets.Len() == 0:
		l.unwatch()
	case p.claim.state == held:
		p.claim.check()
		w.selfWait.Note(l.client, l.name(), p.claim.owner)
	}
}

func (l *line) pollFirst() bool {
	for k := range queuedFrom(l.watch.queue.Front()) {
		k.poll()
		return true
	}
	return false
}

// pollHeaviest finds out whether a new limit has ruled out a party behind the first.
func (l *line) pollHeaviest(first *party) {
	w, heaviest := l.watch, first
	if w.heaviest <= first.spec.Weight {
		return
	}
	for e := w.queue.Front(); e != nil; e = e.Next() {
		if p := e.Value.(*party); p.spec.Weight > heaviest.spec.Weight {
			heaviest = p
		}
	}
	if w.heaviest = heaviest.spec.Weight; heaviest != first {
		l.pollFrom(heaviest.queued, 1)
	}
}

// pollFrom polls for n parties from e on that have no poll under way.
func (l *line) pollFrom(e *list.Element, n int) {
	for k := range queuedFrom(e) {
		if !k.polling {
			k.poll()
			if n--; n == 0 {
				return
			}
		}
	}
}

func queuedFrom(e *list.Element) func(func(*claim) bool) {
	return func(yield func(*claim) bool) {
		for i := 0; e != nil && i < pollReach; i, e = i+1, e.Next() {
			if k := e.Value.(*party).claim; k.state == queued && !yield(k) {
				return
			}
		}
	}
}

// enqueue records that Redis has a place for p, and plans the next poll.
func (l *line) enqueue(p *party, a answer, r transport.Result) {
	l.attend()
	w := l.watch
	if p.queued == nil || p.stamp != a.stamp {
		l.dequeue(p)
		p.stamp = a.stamp
		w.insert(p)
		w.heaviest = max(w.heaviest, p.spec.Weight)
	}
	if r.Sent.After(w.sent) {
		w.sent, w.serverMs = r.Sent, a.serverMs
	}
	if !w.listens {
		w.listens = true
		l.client.joinInbox(l)
	}
	// A slow reply has used up part of the place.
	next := min(a.wait+time.Millisecond, max(pollEvery-time.Since(w.sent), deafPoll))
	if !l.hearsRelease(a.holder) {
		next = min(next, deafPoll)
	}
	if p.missed {
		next = min(next, deafPoll, p.claim.lease/2)
	}
	l.pollIn(next)
}

// insert searches from the back, where a new arrival belongs.
func (w *watch) insert(p *party) {
	for e := w.queue.Back(); e != nil; e = e.Prev() {
		if e.Value.(*party).stamp <= p.stamp {
			p.queued = w.queue.InsertAfter(p, e)
			return
		}
	}
	p.queued = w.queue.PushFront(p)
}

func (l *line) dequeue(p *party) {
	p.stamp = atTail
	if p.queued == nil {
		return
	}
	w := l.watch
	w.queue.Remove(p.queued)
	p.queued = nil
	if w.queue.Len() == 0 {
		// A subscriber on Redisson's channel is taken for a Redisson client.
		w.redisson.Close()
		w.redisson = nil
	}
}

// hearsRelease listens for the release of holder, and reports whether it will be heard.
func (l *line) hearsRelease(holder string) bool {
	c, w := l.client, l.watch
	if holder == "" || strings.Contains(holder, "@") {
		w.redisson.Close()
		w.redisson = nil
		c.disown(l, holder, "")
		return c.inbox.subscription.Live()
	}
	if w.redisson == nil {
		w.redisson = l.onRelease(func() {
			c.mu.Lock()
			defer c.unlock()
			l.pollIn(0)
		})
		return false // it may have been live already, and the release just missed
	}
	return w.redisson.Live() && c.inbox.subscription.Live()
}

// inherited returns the term of a grant that the server ends at expiryMs. The
// server's clock read serverMs after sent, so it reads expiryMs no sooner than
// this, whenever the message was sent.
func (l *line) inherited(expiryMs int64) watchdog.Term {
	w := l.watch
	return watchdog.Term{Sent: w.sent, Length: min(time.Duration(expiryMs-w.serverMs)*time.Millisecond, placeLife)}
}
