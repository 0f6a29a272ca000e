package transport

import "time"

const (
	// A round trip carries nearGroup calls at most, and as many again for each farStep
	// that the link takes, up to farGroup. So a far link serves as many calls a second
	// as a near one, on no more connections.
	nearGroup, farGroup = 128, 1024
	farStep             = 10 * time.Millisecond
	// A group of at most lightGroup calls shows what the link takes. Redis serves its
	// connections in turn, so it does not wait for all that was sent before it.
	lightGroup = 16
	linkLasts  = time.Second
	// Calls may wait in Redis for as long as the link takes, and serverQueueing more.
	serverQueueing = 25 * time.Millisecond

	narrowestWindow, firstWindow, widestWindow = width * nearGroup, 2048, 16 * farGroup
)

// A window bounds the calls in flight to what Redis answers promptly. The rest wait in
// the queue, since on the wire they could not be overtaken, withdrawn or failed in time.
// The zero value is ready.
type window struct {
	calls      int
	link       time.Duration
	linkSeenAt time.Time
}

func (w *window) size() int {
	if w.calls == 0 {
		return firstWindow
	}
	return w.calls
}

// prompt is the longest that a round trip should take.
func (w *window) prompt() time.Duration { return 2*w.link + serverQueueing }

// groupSize returns the most calls for the next round trip. Now and then it is a light
// one, or a client that always has a backlog would never see its link change.
func (w *window) groupSize(backlog int, now time.Time) int {
	if backlog > narrowestWindow && now.Sub(w.linkSeenAt) > linkLasts {
		w.linkSeenAt = now
		return lightGroup
	}
	return max(min(nearGroup*int(1+w.link/farStep), farGroup, w.size()/4), nearGroup)
}

// note takes a group that has come back, and the calls that were in flight once it had
// been sent. No round trip is meant to take more than longest.
func (w *window) note(group, inFlight int, took, longest time.Duration, now time.Time) {
	if group <= lightGroup || took < w.link {
		w.link, w.linkSeenAt = took, now
	}
	if group < nearGroup {
		return // it was not the window that held it back
	}
	target := min(w.prompt(), longest)
	fitting := int(min(time.Duration(inFlight)*target/max(took, 1), widestWindow))
	if took <= target {
		fitting = max(fitting, w.size())
	}
	w.calls = max(fitting, narrowestWindow)
}
