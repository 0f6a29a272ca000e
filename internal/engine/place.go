package engine

import (
	"container/list"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/poll"
)

// placeLife is how long a lock's places outlast its last poll, unless polls are paced, and
// the longest that a grant by message lasts. It is PLACE_LIFE in queue.lua.
const placeLife = 3 * poll.Every

// A place is what a request knows of its entry in Redis's queue.
type place struct {
	stamp   int64         // its rank
	holder  string        // who was last in its way
	element *list.Element // in the lock's queued requests; nil until Redis has the entry
}

// notePlace records that Redis has a place for r, and plans the next poll.
func (l *lockState) notePlace(r *request, a answer, sent time.Time) {
	busy := l.contend()
	if p := &r.place; p.element == nil || p.stamp != a.stamp {
		if p.element != nil {
			busy.queued.Remove(p.element)
		}
		p.stamp = a.stamp
		p.element = busy.insert(r)
		busy.heaviest = max(busy.heaviest, r.waiter.asked.Weight)
	}
	if r.place.holder = a.holder; sent.After(busy.sent) {
		busy.sent, busy.serverMs = sent, a.serverMs
	}
	l.listenFor(r, a.holder)

	pace := l.client.pace
	every := min(time.Duration(r.period)*poll.Every, pace.Every(0))
	// A slow reply has used up part of the place's life.
	next := min(a.wait+time.Millisecond, max(every-time.Since(busy.sent), poll.Deaf))
	if r.missed {
		next = min(next, max(min(poll.Deaf, r.settings.Length/2), pace.Deaf()-poll.Deaf))
	}
	if in := &l.client.inbox; sent.Before(in.changed) {
		next = 0 // a grant may have been announced before the inbox could hear it
	} else if !in.subscription.Live() {
		next = min(next, pace.Deaf())
	}
	busy.poller.Within(next)
}

// noteMessage follows a message about any of the lock's places. Its sender may have cut
// the life of them all to placeLife, in case this client is dead, so a paced poll would be too late.
func (l *lockState) noteMessage() { l.contention.poller.Within(poll.Every) }

// listenFor listens for the release of holder. A keyhold client tells the next
// waiter's inbox, and a Redisson client publishes only on its own channel.
func (l *lockState) listenFor(r *request, holder string) {
	l.client.joinInbox(l)
	switch poller := l.contention.poller; {
	case holder == "" || strings.Contains(holder, "@"):
		poller.Unlisten()
		l.releaseOrphan(holder, r.token.need)
	case !poller.Listens():
		poller.Listen(l.client.Hub, r.waiter.asked.ReleaseChannel())
	}
}

// insert searches from the back, where a new arrival belongs.
func (c *contention) insert(r *request) *list.Element {
	for e := c.queued.Back(); e != nil; e = e.Prev() {
		if e.Value.(*request).place.stamp <= r.place.stamp {
			return c.queued.InsertAfter(r, e)
		}
	}
	return c.queued.PushFront(r)
}

func (l *lockState) leaveQueue(r *request) {
	if r.place.element == nil {
		return
	}
	busy := l.contention
	busy.queued.Remove(r.place.element)
	if r.place.element = nil; busy.queued.Len() == 0 {
		busy.poller.Unlisten() // a subscriber on Redisson's channel is taken for a Redisson client
	}
}

// handedOver returns the lease of a grant that the server ends at expiryMs. The
// server's clock read serverMs after sent, so it reads expiryMs no sooner than sent
// plus the difference, whenever the message itself was sent.
func (c *contention) handedOver(expiryMs int64) (sent time.Time, length time.Duration) {
	return c.sent, min(time.Duration(expiryMs-c.serverMs)*time.Millisecond, placeLife)
}
