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
	narrowGroup         = 32

	narrowestWindow, widestWindow = width * narrowGroup, 16 * farGroup

	// Calls may wait in Redis for as long as the link takes, and serverQueueing more.
	serverQueueing = 25 * time.Millisecond
	// A group of at most lightGroup calls shows what the link takes, if none is ahead of it
	// and the last backlog is calmAfter ago. Until then other clients may still have theirs.
	lightGroup = 16
	calmAfter  = time.Second
)

// A window bounds the calls in flight to what Redis answers promptly. The rest wait in
// the queue, since on the wire they could not be overtaken, withdrawn or failed in time.
// The zero value is ready.
type window struct {
	calls   int // 0 until a load has shown what fits
	link    time.Duration
	slowest time.Duration // of the latest trips
	fullAt  time.Time     // when a group last left calls behind
	survey  survey
}

// A survey tells why a window has closed as far as it goes: the server is busy, or the link
// has grown slower. Only on a busy server does a large group take longer than a narrow one.
type survey struct {
	narrow  time.Duration // the quickest narrow group since the last large one; 0 if none
	narrows int
	pending bool // a large one is in flight
	// The large groups in a row that took as long as a narrow one. One may be chance.
	alike int
}

// due spaces the large groups out while the server seems busy, since they add to its queue.
func (s *survey) due() bool { return !s.pending && (s.narrows >= 16 || s.narrows >= 2 && s.alike >= 0) }

func (w *window) size() int { return cmp.Or(w.calls, width*w.linkGroup()) }

func (w *window) linkGroup() int { return min(nearGroup*int(1+w.link/farStep), farGroup) }

// prompt is the longest that a round trip should take.
func (w *window) prompt() time.Duration { return 2*w.link + serverQueueing }

// patience is the age from which a group seems to be on a dead connection.
func (w *window) patience() time.Duration { return 2 * max(w.prompt(), w.slowest) }

// room returns the most calls for the next group, or 0 if it has to wait.
func (w *window) room(ahead, queued int) int {
	size := w.size()
	group := min(w.linkGroup(), max(size/4, min(size/width, nearGroup)))
	switch {
	case size-ahead < min(queued, group, nearGroup):
		return 0
	case size == narrowestWindow && queued >= nearGroup && w.survey.due():
		return nearGroup
	}
	return min(size-ahead, group)
}

// A trip is a group on its way to Redis and back.
type trip struct {
	calls   int
	ahead   int  // the calls that were in flight when it left
	alone   bool // nothing else can delay it
	full    bool // it left calls behind
	surveys bool
}

// leave completes a trip that is about to begin.
func (w *window) leave(t *trip, now time.Time) {
	if t.full {
		w.fullAt = now
	}
	t.alone = t.alone && now.Sub(w.fullAt) > max(calmAfter, 2*w.slowest)
	if t.surveys = w.calls == narrowestWindow && t.calls == nearGroup && w.survey.due(); t.surveys {
		w.survey.pending = true
	}
}

// note fits the window to a trip that has come back. None is meant to take more than longest.
func (w *window) note(t trip, took, longest time.Duration) {
	w.noteLink(t, took)
	w.slowest = max(took, w.slowest*3/4)
	target, inFlight := min(w.prompt(), longest), t.ahead+t.calls
	fitting := int(min(time.Duration(inFlight)*target/max(took, 1), widestWindow))
	switch {
	case took > target && inFlight >= narrowestWindow:
		w.calls = max(min(fitting, w.size()), narrowestWindow)
	case t.full: // a small one is quick whatever is ahead, since Redis serves its connections in turn
		w.calls = max(fitting, w.size())
	}
}

func (w *window) noteLink(t trip, took time.Duration) {
	s := &w.survey
	switch {
	case t.calls <= lightGroup && t.alone:
		if took > w.prompt() {
			w.calls = 0 // what fitted was on another link
		}
		w.link, *s = took, survey{}
	case t.surveys && (took-s.narrow).Abs() >= took/5:
		*s = survey{alike: -1}
	case t.surveys && s.alike < 1:
		*s = survey{alike: 1}
	case t.surveys:
		w.link, *s = s.narrow, survey{}
	case w.calls == narrowestWindow && t.calls <= narrowGroup:
		s.narrow, s.narrows = min(took, cmp.Or(s.narrow, took)), s.narrows+1
	}
	w.link = min(w.link, took)
}
