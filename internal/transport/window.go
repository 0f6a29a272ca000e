package transport

import (
	"cmp"
	"time"
)

const (
	// A round trip carries nearGroup calls at most, and as many again for each farStep
	// that the link takes, up to farGroup. So a far link serves as many calls a second
	// as a near one, on no more connections.
	nearGroup, farGroup = 128, 1024
	farStep             = 10 * time.Millisecond
	// A group of at most lightGroup calls, with none ahead of it, shows what the link takes.
	lightGroup = 16
	linkLasts  = time.Second
	// Calls may wait in Redis for as long as the link takes, and serverQueueing more.
	serverQueueing = 25 * time.Millisecond

	narrowestWindow, widestWindow = width * nearGroup, 16 * farGroup
)

// A window bounds the calls in flight to what Redis answers promptly. The rest wait in
// the queue, since on the wire they could not be overtaken, withdrawn or failed in time.
// The zero value is ready.
type window struct {
	calls      int // 0 until a load has shown what fits
	link       time.Duration
	linkSeenAt time.Time
}

func (w *window) size() int { return cmp.Or(w.calls, width*w.linkGroup()) }

func (w *window) linkGroup() int { return min(nearGroup*int(1+w.link/farStep), farGroup) }

// prompt is the longest that a round trip should take.
func (w *window) prompt() time.Duration { return 2*w.link + serverQueueing }

// room returns the most calls for the next group, or 0 if it has to wait. A window that
// has closed as far as it goes may be on a link that has grown slower. Only a light group
// can tell, so now and then it lets the link run empty for one.
func (w *window) room(inFlight, queued int, now time.Time) int {
	doubtsLink := w.calls == narrowestWindow && queued > narrowestWindow && now.Sub(w.linkSeenAt) > linkLasts
	switch free := w.size() - inFlight; {
	case doubtsLink && inFlight == 0:
		return lightGroup
	case doubtsLink || free < min(queued, nearGroup):
		return 0
	default:
		return min(free, w.linkGroup(), max(w.size()/4, nearGroup))
	}
}

// A trip is a group that has come back.
type trip struct {
	calls int
	ahead int  // the calls that were in flight when it left
	alone bool // nothing of this client's can have delayed it
	took  time.Duration
}

// note fits the window to a trip. None is meant to take more than longest.
func (w *window) note(t trip, longest time.Duration, now time.Time) {
	if t.calls <= lightGroup && t.alone || t.took < w.link {
		if t.took > w.prompt() {
			w.calls = 0 // what fitted was on another link
		}
		w.link, w.linkSeenAt = t.took, now
	}
	target, inFlight := min(w.prompt(), longest), t.ahead+t.calls
	fitting := int(min(time.Duration(inFlight)*target/max(t.took, 1), widestWindow))
	switch {
	case t.took > target && inFlight >= narrowestWindow:
		w.calls = max(min(fitting, w.size()), narrowestWindow)
	case t.calls >= nearGroup: // a smaller one is quick whatever is ahead, since Redis serves its connections in turn
		w.calls = max(fitting, w.size())
	}
}
