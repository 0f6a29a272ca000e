package transport

import (
	"cmp"
	"time"
)

// The narrow groups between two large ones. Those add to the queue of a server that is busy,
// and one that is hardly larger than the narrow ones proves little.
const narrowsAtFirst, narrowsIfQueueIsShort, narrowsIfBusy = 2, 16, 64

// A survey tells why a window has closed as far as it goes: the server is busy, or the link
// has grown slower. Only on a busy server does a large group take longer than a narrow one.
type survey struct {
	narrow  time.Duration // the quickest narrow group since the last large one
	narrows int
	pending bool          // a large one is in flight
	alike   bool          // the last large one took as long as a narrow one, which may be chance
	busy    time.Duration // if it took longer: what the narrow one took
}

// due reports whether the next group should be a large one.
func (s *survey) due(queued int) bool {
	switch {
	case s.pending || queued <= narrowGroup:
		return false
	case s.busy > 0:
		return s.narrows >= narrowsIfBusy
	case queued < nearGroup:
		return s.narrows >= narrowsIfQueueIsShort
	}
	return s.narrows >= narrowsAtFirst
}

func (s *survey) noteNarrow(took time.Duration) {
	if s.busy > 0 && took > 4*s.busy {
		*s = survey{} // something has changed
	}
	s.narrow, s.narrows = min(took, cmp.Or(s.narrow, took)), s.narrows+1
}

// noteLarge returns what the link takes, once that is known.
func (s *survey) noteLarge(took time.Duration) (link time.Duration, known bool) {
	before := *s
	if *s = (survey{}); (took - before.narrow).Abs() >= took/5 {
		s.busy = before.narrow
		return 0, false
	}
	s.alike = !before.alike
	return before.narrow, before.alike
}
