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
	// Renewals may also pass the window, for as long as they are answered within
	// renewalQueueing. So no hold depends on the link being judged right.
	renewalQueueing               = 400 * time.Millisecond
	fewestRenewals, firstRenewals = 2 * nearGroup, 2 * farGroup
	// A group of at most lightGroup calls shows what the link takes, if none is ahead of it
	// and the last backlog is calmAfter ago. Until then other clients may still have theirs.
	lightGroup = 16
	calmAfter  = time.Second
)

// A window bounds the calls in flight to what Redis answers promptly. The rest wait in
// the queue, since on the wire they could not be overtaken, withdrawn or failed in time.
// The zero value is ready.
type window struct {
	calls    int // 0 until a load has shown what fits
	renewals int // the same, for those that pass it
	link     time.Duration
	slowest  time.Duration // of the latest trips
	fullAt   time.Time     // when a group last left calls behind
	failedAt time.Time
	survey   survey
}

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
	case size == narrowestWindow && w.survey.due(queued):
		return nearGroup
	}
	return min(size-ahead, group)
}

// renewalRoom is room for a group that passes the window, with that many such calls in flight.
func (w *window) renewalRoom(renewing int) int {
	size := cmp.Or(w.renewals, firstRenewals)
	if size-renewing < nearGroup {
		return 0
	}
	return min(size-renewing, max(size/4, nearGroup), farGroup)
}

// A trip is a group on its way to Redis and back.
type trip struct {
	calls   int
	ahead   int  // the calls that were in flight when it left
	behind  int  // and when it came back
	alone   bool // nothing else can delay it
	full    bool // it left calls behind
	passes  bool // the window, with renewals only
	surveys bool
}

// leave completes a trip that is about to begin.
func (w *window) leave(t *trip, now time.Time) {
	if t.full {
		w.fullAt = now
	}
	t.alone = t.alone && now.Sub(w.fullAt) > max(calmAfter, 2*w.slowest)
	if t.surveys = !t.passes && w.calls == narrowestWindow && t.calls > narrowGroup; t.surveys {
		w.survey.pending = true
	}
}

// comeBack reports whether the trip is worth a note. A failure may be instant, and the trips
// that follow one have to open new connections.
func (w *window) comeBack(t trip, sent time.Time, answered bool) bool {
	if t.surveys {
		w.survey.pending = false
	}
	if !answered && t.calls > 0 {
		w.failedAt = time.Now()
	}
	return answered && sent.Sub(w.failedAt) > w.prompt()
}

// note fits the window to a trip that was answered. None is meant to take more than longest.
func (w *window) note(t trip, took, longest time.Duration) {
	if w.slowest = max(took, w.slowest*3/4); t.passes {
		w.renewals = max(t.fit(cmp.Or(w.renewals, firstRenewals), took, renewalQueueing), fewestRenewals)
		return
	}
	w.noteLink(t, took)
	if size := max(t.fit(w.size(), took, min(w.prompt(), longest)), narrowestWindow); size != w.size() {
		w.calls = size
	}
}

// fit returns how many calls in flight would take target, where size were allowed.
func (t trip) fit(size int, took, target time.Duration) int {
	fitting := func(inFlight int) int { return int(min(time.Duration(inFlight)*target/max(took, 1), widestWindow)) }
	switch most := t.calls + max(t.ahead, t.behind); {
	case took > target && most >= narrowestWindow:
		return min(fitting(most), size)
	case t.full: // a small one is quick whatever is ahead, since Redis serves its connections in turn
		return max(fitting(t.calls+t.ahead), size)
	}
	return size
}

func (w *window) noteLink(t trip, took time.Duration) {
	switch {
	case t.calls <= lightGroup && t.alone:
		if took > w.prompt() {
			w.calls = 0 // what fitted was on another link
		}
		w.link, w.survey = took, survey{}
	case t.surveys:
		if link, known := w.survey.noteLarge(took); known {
			w.link = link
		}
	case w.calls == narrowestWindow && t.calls == narrowGroup:
		w.survey.noteNarrow(took)
	}
	w.link = min(w.link, took)
}
