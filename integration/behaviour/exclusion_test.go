package behaviour

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
)

// A room is what a lock guards. It fails the test when conflicting holds meet in it.
type room struct {
	w                *world
	readers, writers atomic.Int32
	visits           atomic.Int32

	mu     sync.Mutex // guards fences
	fences []int64    // of the last exclusive visit
}

func (r *room) visit(l keyhold.Locker, shared bool) error {
	return l.Do(r.w.ctx, func(ctx context.Context) error {
		side := &r.writers
		if shared {
			side = &r.readers
		}
		side.Add(1)
		defer side.Add(-1)
		r.mu.Lock()
		if fences := r.w.rose(r.fences, l.Held(ctx)); !shared {
			r.fences = fences
		}
		r.mu.Unlock()
		// A round trip gives anyone else who was let in the time to show up.
		err := r.w.nodes[0].rdb.Exists(ctx, r.w.name).Err()
		if writers, readers := r.writers.Load(), r.readers.Load(); writers > 1 || writers > 0 && readers > 0 {
			r.w.Errorf("%d writers and %d readers are inside", writers, readers)
		}
		r.visits.Add(1)
		return err
	})
}

// crowd sends goroutines from each process through one room.
func (w *world) crowd(processes []*process, goroutines, visits int) {
	r := &room{w: w}
	var group errgroup.Group
	for _, p := range processes {
		for i := range goroutines {
			l, shared := p.rival, false
			if i%2 == 1 {
				l, shared = p.mu, w.shared
			}
			group.Go(func() (err error) {
				for n := 0; n < visits && err == nil; n++ {
					err = r.visit(l, shared)
				}
				return err
			})
		}
	}
	w.is(group.Wait(), nil)
	if got, want := int(r.visits.Load()), len(processes)*goroutines*visits; got != want {
		w.Errorf("%d visits, want %d", got, want)
	}
	w.freed()
}

func TestClientsExcludeEachOther(t *testing.T) {
	heavy(t, all, func(w *world) { w.crowd([]*process{w.process(), w.process(), w.bystander}, 3, 8) })
}

func TestGoroutinesOfOneClientExcludeEachOther(t *testing.T) {
	heavy(t, all, func(w *world) { w.crowd([]*process{w.bystander}, 50, 1) })
}

func TestHoldsThatFitAreInTogether(t *testing.T) {
	everywhere(t, withNeighbour, func(w *world) {
		b := w.process()
		h, beside := w.lock(w.process().mu), w.lock(w.neighbour(b.clients[0], w.name), keyhold.Wait(0))
		if holders := w.state().Holders; len(holders) != 2 {
			w.Errorf("Inspect shows %+v", holders)
		}
		w.unlock(beside)
		w.outlasts(h, 0)
	})
}
