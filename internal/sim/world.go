package sim

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9/logging"
)

// A World is servers, clients and the network between them. Its methods, and
// those of its parts, are safe for concurrent use.
type World struct {
	t     *testing.T
	seed  uint64
	began time.Time
	trace *trace // nil if nobody reads it
	over  chan struct{}

	mu      sync.Mutex // guards the fields below, and every part of the world
	events  []event    // soonest first
	timer   *time.Timer
	clients []clientPair
	links   []*Link
	pipes   []*pipe
	servers []*Server
	ids     int // how many it has drawn
}

type event struct {
	due time.Duration
	do  func()
}

// oneWorld is held while a world runs, since package uuid has one generator for
// the whole process.
var oneWorld sync.Mutex

// Run calls scenario in a new world, inside a [synctest] bubble. It fails the
// test if a client leaves a goroutine behind, and logs the trace of a test that
// has failed.
func Run(t *testing.T, scenario func(t *testing.T, w *World)) {
	t.Helper()
	var trace trace
	defer func() {
		if t.Failed() {
			var text strings.Builder
			trace.writeTo(&text)
			t.Log("trace:\n" + text.String())
		}
	}()
	run(t, 0, &trace, checkingLeaks(scenario))
}

// RunUntraced is Run for a scenario of thousands of calls, whose trace nobody could read.
func RunUntraced(t *testing.T, scenario func(t *testing.T, w *World)) {
	t.Helper()
	run(t, 0, nil, checkingLeaks(scenario))
}

func checkingLeaks(scenario func(t *testing.T, w *World)) func(t *testing.T, w *World) {
	return func(t *testing.T, w *World) {
		scenario(t, w)
		for _, stack := range w.CloseClients() {
			t.Errorf("a goroutine is left after Close:\n%s", stack)
		}
	}
}

// RunSeed calls scenario in a new world whose delays and client IDs follow from
// seed. It then writes what happened to out, unless that is nil.
func RunSeed(t *testing.T, seed uint64, out io.Writer, scenario func(t *testing.T, w *World)) {
	t.Helper()
	var kept *trace
	if out != nil {
		kept = new(trace)
		defer kept.writeTo(out)
	}
	run(t, seed, kept, scenario)
}

func run(t *testing.T, seed uint64, trace *trace, scenario func(t *testing.T, w *World)) {
	t.Helper()
	oneWorld.Lock()
	defer oneWorld.Unlock()
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	uuid.SetRand(&lockedReader{source: rand.NewChaCha8(key)})
	defer uuid.SetRand(nil)
	silenceGoRedis()

	var w *World
	defer func() { w.dropPoolTimers() }()
	synctest.Test(t, func(t *testing.T) {
		w = &World{t: t, seed: seed, began: time.Now(), trace: trace, over: make(chan struct{}), timer: time.NewTimer(0)}
		go w.runEvents()
		defer w.end()
		scenario(t, w)
	})
}

// go-redis would print every failed dial.
var silenceGoRedis = sync.OnceFunc(logging.Disable)

type lockedReader struct {
	mu     sync.Mutex
	source io.Reader
}

func (r *lockedReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.Read(p)
}

// Now returns the virtual time since the world began. To advance it, call
// [time.Sleep].
func (w *World) Now() time.Duration { return time.Since(w.began) }

// after runs do under the mutex once d has passed. It needs the mutex.
func (w *World) after(d time.Duration, do func()) {
	due := w.Now() + max(d, 0)
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].due > due })
	w.events = slices.Insert(w.events, i, event{due, do})
	if i == 0 {
		w.setTimer()
	}
}

// setTimer gives every event an instant of its own. Virtual time moves only when
// all goroutines are blocked, so the clients are done with one event before the
// next begins.
func (w *World) setTimer() {
	if len(w.events) > 0 {
		w.timer.Reset(max(w.events[0].due-w.Now(), time.Nanosecond))
	}
}

func (w *World) runEvents() {
	for {
		select {
		case <-w.timer.C:
			w.runNextEvent()
		case <-w.over:
			return
		}
	}
}

func (w *World) runNextEvent() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.events) > 0 && w.events[0].due <= w.Now() {
		do := w.events[0].do
		w.events = slices.Delete(w.events, 0, 1)
		do()
	}
	w.setTimer()
}

// change makes a change that a test asked for, and lets the traffic move that
// may have been waiting for it.
func (w *World) change(who, what string, do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log(who, "** "+what)
	for _, s := range w.servers {
		for _, f := range s.feeds {
			f.noteAcks()
		}
	}
	do()
	for _, s := range w.servers {
		s.noteAbsences()
	}
	for _, p := range w.pipes {
		p.restart()
	}
}

// read returns what get does, under the mutex.
func read[T any](w *World, get func() T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return get()
}
