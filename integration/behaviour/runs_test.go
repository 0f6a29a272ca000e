package behaviour

import (
	"sync"
	"testing"
	"time"
)

var entrance sync.Mutex

// admit lets tests start one at a time, and more slowly while the machine lags.
// Started all at once, they would keep each other from renewing.
func (w *world) admit() {
	entrance.Lock()
	defer entrance.Unlock()
	for range 20 {
		start := time.Now()
		time.Sleep(4 * time.Millisecond)
		if w.nodes[0].primaries[0].Admin().Ping(w.ctx).Err() == nil && time.Since(start) < 12*time.Millisecond {
			return
		}
	}
}

// everywhere runs test in each setting that it applies to, beside other tests.
func everywhere(t *testing.T, applies filter, test func(*world)) {
	t.Parallel()
	for _, s := range settings(applies) {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, s))
		})
	}
}

// variants is everywhere for each of several named cases.
func variants[V any](t *testing.T, applies filter, cases map[string]V, test func(*world, V)) {
	t.Parallel()
	for name, v := range cases {
		t.Run(name, func(t *testing.T) { everywhere(t, applies, func(w *world) { test(w, v) }) })
	}
}

// alone runs test in all its settings at once, with no other test running: it
// may load the machine or upset the servers. Each time that all have called meet,
// the next of the interludes runs.
func alone(t *testing.T, applies filter, test func(w *world, meet func()), interludes ...func()) {
	list := settings(applies)
	arrived, over := make([]sync.WaitGroup, len(interludes)), make([]chan struct{}, len(interludes))
	for i := range interludes {
		arrived[i].Add(len(list))
		over[i] = make(chan struct{})
	}
	var running sync.WaitGroup
	for _, s := range list {
		running.Go(func() {
			met := 0
			t.Run(s.String(), func(t *testing.T) {
				test(newWorld(t, s), func() {
					met++
					arrived[met-1].Done()
					<-over[met-1]
				})
			})
			for i := met; i < len(interludes); i++ {
				arrived[i].Done() // it failed, or -run left it out
			}
		})
	}
	for i, interlude := range interludes {
		arrived[i].Wait()
		interlude()
		close(over[i])
	}
	running.Wait()
}

// cores is the turns at work that keeps the processor busy.
var cores = make(chan struct{}, 2)

// labour runs the part of a test that keeps the processor busy, a few at a time.
func labour(work func()) {
	cores <- struct{}{}
	defer func() { <-cores }()
	work()
}

// heavy is alone for a test that is all labour.
func heavy(t *testing.T, applies filter, test func(*world)) {
	alone(t, applies, func(w *world, _ func()) { labour(func() { test(w) }) })
}
