package scenarios

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// slowness stretches the link, the work and the time between calls, so that fewer are simulated.
var slowness = flag.Int("slowness", 4, "at 1, crowds have a 2 ms round trip and 1 ms of work")

// A crowd is callers that arrive at random, whether or not earlier ones have been served.
type crowd struct {
	perSecond int
	byContext bool // or else by Wait
}

const (
	crowdWait = time.Second
	// The first callers find no queue, so holds count only once those have timed out.
	crowdWarmUp, crowdMeasured = 1100 * time.Millisecond, time.Second
)

func crowdWork() time.Duration { return time.Duration(*slowness) * time.Millisecond }

// goodput returns the holds a second whose work was done in time. Each caller takes one of locks.
func (c crowd) goodput(t *testing.T, w *sim.World, locks []keyhold.Locker) int {
	var served atomic.Int64
	var callers sync.WaitGroup
	dice, from := rand.New(rand.NewPCG(1, 2)), w.Now()+crowdWarmUp
	ctx, stop := context.WithCancel(t.Context())
	for w.Now() < from+crowdMeasured {
		lock := locks[dice.IntN(len(locks))]
		callers.Go(func() {
			if c.call(ctx, t, w, lock) && w.Now() >= from && ctx.Err() == nil {
				served.Add(1)
			}
		})
		time.Sleep(time.Duration(dice.ExpFloat64() * float64(time.Second) / float64(c.perSecond)))
	}
	stop()
	callers.Wait()
	return int(time.Duration(served.Load()) * time.Second / crowdMeasured)
}

func (c crowd) call(ctx context.Context, t *testing.T, w *sim.World, lock keyhold.Locker) (served bool) {
	began, opts, refusal := w.Now(), []keyhold.Option{keyhold.Wait(crowdWait)}, keyhold.ErrBusy
	if c.byContext {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, crowdWait)
		defer cancel()
		opts, refusal = nil, context.DeadlineExceeded
	}
	err := lock.Do(ctx, func(ctx context.Context) error {
		time.Sleep(crowdWork())
		return ctx.Err()
	}, opts...)
	if took := w.Now() - began; err != nil && !errors.Is(err, context.Canceled) && (!errors.Is(err, refusal) || took < crowdWait) {
		t.Errorf("a call failed after %v: %v", took, err)
	}
	return err == nil
}

// redlocksOn returns one name on three servers, as each of that many processes has it.
func redlocksOn(t *testing.T, w *sim.World, processes int) (locks []keyhold.Locker) {
	clients := make([][]*keyhold.Client, processes)
	for n := range 3 {
		node := w.NewService(fmt.Sprintf("node%d-", n+1), sim.Config{})
		for p := range clients {
			c, link := warmClient(t, node, fmt.Sprintf("p%d-%d", p, n+1))
			link.SetRoundTrip(2 * crowdWork())
			clients[p] = append(clients[p], c)
		}
	}
	for _, own := range clients {
		locks = append(locks, redlock.New(own, "order"))
	}
	return locks
}

// multiLocksOf makes each process a multi-lock for each set, whose letters are its rlocks.
func multiLocksOf(sets ...string) func(*testing.T, *sim.World, int) []keyhold.Locker {
	return func(t *testing.T, w *sim.World, processes int) (locks []keyhold.Locker) {
		redis := w.NewService("redis", sim.Config{})
		for p := range processes {
			c, link := warmClient(t, redis, fmt.Sprint("p", p))
			link.SetRoundTrip(2 * crowdWork())
			for _, set := range sets {
				locks = append(locks, lettered(c, set))
			}
		}
		return locks
	}
}

func lettered(c *keyhold.Client, letters string) keyhold.Locker {
	var members []keyhold.Locker
	for _, letter := range letters {
		members = append(members, rlock.New(c, string(letter)))
	}
	return multilock.New(members...)
}

func TestLocksOfSeveralPartsKeepTheirGoodputAtTenTimesTheLoad(t *testing.T) {
	spokes := multiLocksOf("az", "bz", "cz", "dz", "ez", "fz", "gz", "hz", "iz", "jz", "kz", "lz", "mz", "nz", "oz", "pz")
	for _, c := range []struct {
		name      string
		locks     func(*testing.T, *sim.World, int) []keyhold.Locker
		processes int
		capacity  int // holds a second, at a slowness of 1
		byContext bool
	}{
		{"redlock by Wait", redlocksOn, 4, 200, false},
		{"redlock by context in many processes", redlocksOn, 8, 200, true},
		{"the same members by Wait", multiLocksOf("ab"), 4, 280, false},
		{"the same members by context in many processes", multiLocksOf("ab"), 32, 280, true},
		{"a chain by Wait in many processes", multiLocksOf("ab", "bc"), 32, 280, false},
		{"a ring by context", multiLocksOf("ab", "bc", "cd", "ad"), 4, 300, true},
		// The queue for z outlasts a patience, but it moves.
		{"many sets with one last member", spokes, 4, 320, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.capacity /= *slowness
			var peak, overloaded int
			for perSecond, goodput := range map[int]*int{c.capacity: &peak, 10 * c.capacity: &overloaded} {
				bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, _ *sim.Service) {
					*goodput = crowd{perSecond, c.byContext}.goodput(t, w, c.locks(t, w, c.processes))
				})
			}
			t.Logf("%d holds a second at %d calls, and %d at ten times that", peak, c.capacity, overloaded)
			if peak < c.capacity*2/3 || overloaded < peak*8/10 {
				t.Error("that is too few")
			}
		})
	}
}
