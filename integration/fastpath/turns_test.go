package fastpath

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// turnPasses is the most holds in one client's turn.
const turnPasses = 64

// A stampede is goroutines that are all waiting before the lock comes free.
type stampede struct {
	clients []*client
	each    int
	options []keyhold.Option
	work    func(*keyhold.Hold) // may be nil
}

// run returns the owner of each hold, in order, and checks that their fences rise.
func (s *scene) run(herd stampede) (owners []string) {
	s.Helper()
	gate := s.lock(s.other)
	var (
		group errgroup.Group
		mu    sync.Mutex // guards owners and fence for the race detector, which cannot see Redis
		fence = gate.Fence()
	)
	for i, c := range herd.clients {
		want := c.called.Load() + int64(herd.each)
		for range herd.each {
			group.Go(func() error {
				return c.Do(s.ctx, func(ctx context.Context) error {
					h := c.Held(ctx)
					mu.Lock()
					if h.Fence() <= fence {
						s.Errorf("fence %d follows %d", h.Fence(), fence)
					}
					owners, fence = append(owners, h.Owner()), h.Fence()
					mu.Unlock()
					if herd.work != nil {
						herd.work(h)
					}
					return nil
				}, herd.options...)
			})
		}
		rig.Eventually(s, "all have called Lock", func() bool { return c.called.Load() == want })
		s.queued(i + 1)
		c.listen()
	}
	s.unlock(gate)
	s.is(group.Wait(), nil)
	s.hashIs(nil)
	return owners
}

// grants is how many grants the holds took. Holds that were passed locally share an owner.
func grants(owners []string) int { return len(slices.Compact(slices.Clone(owners))) }

// turns returns the lengths of the runs of holds by one client.
func turns(owners []string) (lengths []int) {
	previous := ""
	for _, owner := range owners {
		if id, _, _ := strings.Cut(owner, ":"); id != previous {
			previous, lengths = id, append(lengths, 0)
		}
		lengths[len(lengths)-1]++
	}
	return lengths
}

func TestLockPassesBetweenGoroutinesWithoutACall(t *testing.T) {
	const holds = 10 * turnPasses
	s := newScene(t)
	c := s.client()
	rig.AtBest(t, "the calls for 640 holds", holds/8, func() int {
		calls := c.proxy.Count(faultproxy.Script())
		s.run(stampede{clients: []*client{c}, each: holds})
		return calls.Fired()
	})
}

func TestLockPassesWithoutACallWhenOnlyOneWaitsAtATime(t *testing.T) {
	const holds = 20
	s := newScene(t)
	c := s.client()
	rig.AtBest(t, "the grants for 20 holds", holds/2, func() int {
		var owners []string
		h := s.lock(c)
		for range holds {
			next := rig.Go(s.ctx, c)
			time.Sleep(time.Millisecond) // for it to queue
			fence := h.Fence()
			s.unlock(h)
			if h = rig.Granted(t, next).Hold; h.Fence() <= fence {
				t.Errorf("fence %d follows %d", h.Fence(), fence)
			}
			owners = append(owners, h.Owner())
		}
		s.unlock(h)
		return grants(owners)
	})
}

func TestTurnEndsAfterItsPasses(t *testing.T) {
	s := newScene(t)
	lengths := turns(s.run(stampede{clients: []*client{s.client(), s.client(), s.client()}, each: 6 * turnPasses}))
	// In the last turn nobody else may be waiting.
	if slices.Max(lengths[:len(lengths)-1]) > turnPasses {
		t.Errorf("the turns had %v holds", lengths)
	}
}

func TestTurnEndsAfterItsTimeAndClientsAreServedInTurn(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	clients := []*client{s.client(), s.client(), s.client()}
	owners := s.run(stampede{clients: clients, each: 4, work: func(*keyhold.Hold) { time.Sleep(25 * time.Millisecond) }})
	for i, owner := range owners {
		if !strings.HasPrefix(owner, clients[i%len(clients)].kh.ID()) {
			t.Fatalf("hold %d is out of turn in %q", i, owners)
		}
	}
}

func TestFencesAreReservedOnlyForLocalWaiters(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client()
	counter := func() int64 {
		n, err := s.admin.Get(s.ctx, s.counter).Int64()
		if err != nil {
			t.Error(err)
		}
		return n
	}
	h := s.lock(c)
	if counter() != h.Fence() {
		t.Errorf("a lone hold has fence %d, and the counter is %d", h.Fence(), counter())
	}
	s.unlock(h)

	const holds = 20
	rig.AtBest(t, "the grants for 20 holds", holds-1, func() int {
		return grants(s.run(stampede{clients: []*client{c}, each: holds, work: func(h *keyhold.Hold) {
			if stored := counter(); stored < h.Fence() {
				t.Errorf("fence %d was handed out, and the counter is %d", h.Fence(), stored)
			}
		}}))
	})
}

func TestNoFencesAreReservedWhileTheCounterIsAheadOfTheClock(t *testing.T) {
	t.Parallel()
	const holds = 20
	s := newScene(t)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	s.is(s.admin.Set(s.ctx, s.counter, ahead, time.Hour).Err(), nil)
	s.run(stampede{clients: []*client{s.client()}, each: holds})
	// Each reservation would push it further ahead, and data loss would then let fences fall.
	if counter, err := s.admin.Get(s.ctx, s.counter).Int64(); err != nil || counter-ahead > 2*holds {
		t.Errorf("%d holds moved the counter by %d (%v)", holds, counter-ahead, err)
	}
}

func TestLostHoldIsNeverPassedOn(t *testing.T) {
	s := newScene(t)
	c := s.client()
	gate, local := s.lock(c), make(chan rig.Outcome, 3)
	for range cap(local) {
		go func() { local <- <-rig.Go(s.ctx, c) }()
	}
	rig.Pending(t, local)
	s.unlock(gate)
	// With others waiting behind it, this one has a grant that can be passed on.
	h := rig.Granted(t, local).Hold
	gag := c.proxy.On(c.verb("join", "swap"), faultproxy.HoldRequest())
	// The client's own ForceUnlock tells the holder at once. Its release can share a
	// pipeline with the next waiter's call, which is held, so another client frees the lock.
	forced := make(chan error, 1)
	go func() {
		_, err := c.ForceUnlock(s.ctx)
		forced <- err
	}()
	rig.Receive(t, "the holder to hear of its loss", h.Context().Done())
	_, err := s.other.ForceUnlock(s.ctx)
	s.is(err, nil)
	thief := s.lock(s.other)
	s.is(h.Unlock(), keyhold.ErrLost)
	gag.Release()
	s.is(rig.Receive(t, "ForceUnlock to return", forced), nil)

	rig.Pending(t, local)
	s.unlock(thief)
	s.unlock(rig.Granted(t, local).Hold)
	s.unlock(rig.Granted(t, local).Hold)
}
