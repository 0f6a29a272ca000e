package transport

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A wire stands in for a link and a server that runs one call at a time.
type wire struct {
	mu                 sync.Mutex // guards the fields below
	link, perCall      time.Duration
	freeAt             time.Time
	answered           int
	inFlight, mostSeen int
}

func (w *wire) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// saturate keeps a backlog on lanes that run on w, until the test ends.
func (w *wire) saturate(t *testing.T, backlog int) {
	tr := newTransport(t, newFake(t, "a:1", ""), 0)
	tr.only.lanes = &lanes{t: tr, suspect: func() {}, run: func(calls []*Call) bool {
		var took time.Duration
		w.locked(func() {
			w.inFlight += len(calls)
			w.mostSeen = max(w.mostSeen, w.inFlight)
			w.freeAt = time.Now().Add(max(time.Until(w.freeAt), 0) + time.Duration(len(calls))*w.perCall)
			took = time.Until(w.freeAt) + w.link
		})
		time.Sleep(took)
		w.locked(func() { w.inFlight, w.answered = w.inFlight-len(calls), w.answered+len(calls) })
		tr.finishAll(calls, Result{})
		return true
	}}
	ctx := t.Context()
	var again func(Result)
	again = func(Result) {
		if ctx.Err() == nil {
			tr.Send(&Call{Done: again})
		}
	}
	for range backlog {
		again(Result{})
	}
	t.Cleanup(func() { time.Sleep(time.Minute) })
}

// nextSecond returns the calls that are answered in it, and the most in flight.
func (w *wire) nextSecond() (answered, inFlight int) {
	w.locked(func() { w.answered, w.mostSeen = 0, 0 })
	time.Sleep(time.Second)
	w.locked(func() { answered, inFlight = w.answered, w.mostSeen })
	return answered, inFlight
}

func TestABacklogStaysInTheQueueWhenTheServerIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{link: time.Millisecond, perCall: 20 * time.Microsecond}
		w.saturate(t, 12_000)
		time.Sleep(time.Second)
		w.locked(func() { w.perCall = 200 * time.Microsecond })
		time.Sleep(time.Second)
		if answered, inFlight := w.nextSecond(); answered < 4500 || inFlight > 2*nearGroup {
			t.Errorf("%d of 5,000 calls a second were answered, with up to %d in flight", answered, inFlight)
		}
	})
}

func TestALinkThatTurnsFarUnderABacklogIsStillFilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{link: time.Millisecond, perCall: 20 * time.Microsecond}
		w.saturate(t, 12_000)
		time.Sleep(time.Second)
		w.locked(func() { w.link = 200 * time.Millisecond })
		time.Sleep(3 * time.Second)
		if answered, _ := w.nextSecond(); answered < 25_000 {
			t.Errorf("%d calls a second were answered, of the server's 50,000", answered)
		}
	})
}

func TestAFewCallersAreNotHeldBackOnALinkThatHasTurnedFar(t *testing.T) {
	const callers, link = 120, 100 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		w := &wire{link: 5 * time.Millisecond, perCall: 20 * time.Microsecond}
		w.saturate(t, callers)
		time.Sleep(time.Second)
		w.locked(func() { w.link = link })
		time.Sleep(3 * time.Second)
		if answered, _ := w.nextSecond(); answered < callers*int(time.Second/link)*8/10 {
			t.Errorf("%d calls a second were answered for %d callers", answered, callers)
		}
	})
}
