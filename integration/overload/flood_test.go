package overload

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// These tests do not run beside the others, since they read the heap or take the CPU.

// A flood is goroutines that lock one new name after another, each with a deadline.
type flood struct {
	calls, timeouts atomic.Int64
	// stop returns when every caller has.
	stop func()
}

func startFlood(t *testing.T, c *keyhold.Client, goroutines int, timeout time.Duration) *flood {
	f, prefix := new(flood), rig.Name()
	flooding, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	f.stop = func() {
		cancel()
		callers.Wait()
	}
	t.Cleanup(f.stop)
	for range goroutines {
		callers.Go(func() {
			for flooding.Err() == nil {
				ctx, cancel := context.WithTimeout(flooding, timeout)
				if hold, err := rlock.New(c, fmt.Sprint(prefix, f.calls.Add(1))).Lock(ctx); err == nil {
					_ = hold.Unlock() // a release that is late goes on behind
				} else {
					f.timeouts.Add(1)
					<-ctx.Done() // a call that fails early does not make the flood any faster
				}
				cancel()
			}
		})
	}
	return f
}

// awaitTimeouts goes in steps, since a slow machine only has to keep the flood moving.
func (f *flood) awaitTimeouts(t *testing.T, total int64) {
	t.Helper()
	for f.timeouts.Load() < total {
		next := min(f.timeouts.Load()+1000, total)
		rig.Eventually(t, "more calls have timed out", func() bool { return f.timeouts.Load() >= next })
	}
}

func holdMany(t *testing.T, c *keyhold.Client, count int) (holds []*keyhold.Hold) {
	var outcomes []<-chan rig.Outcome
	for range count {
		outcomes = append(outcomes, rig.Go(t.Context(), rlock.New(c, rig.Name())))
	}
	for _, outcome := range outcomes {
		holds = append(holds, rig.Granted(t, outcome).Hold)
	}
	return holds
}

// wantRenewed fails the test unless the holds outlast the leases that they had at since.
func wantRenewed(t *testing.T, holds []*keyhold.Hold, since time.Time, ttl time.Duration) {
	t.Helper()
	time.Sleep(time.Until(since.Add(ttl)))
	for _, hold := range holds {
		rig.Is(t, hold.Err(), nil)
	}
}

func liveHeap() (megabytes float64) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func TestAFloodOnAFarLinkLosesNoHoldAndKeepsNoMemory(t *testing.T) {
	const (
		roundTrip  = 200 * time.Millisecond
		goroutines = 1000
		// A client that kept a kilobyte for each call would be far beyond the slack, which is
		// for connections' buffers and the calls on the wire.
		early, late = 5_000, 30_000
		slack       = 16 // megabytes
	)
	server := testenv.NewServer(t)
	proxy, err := faultproxy.StartOpaque(server.Addr())
	rig.Is(t, err, nil)
	t.Cleanup(func() { _ = proxy.Close() })
	rdb := testenv.Client(t, server, func(o *redis.UniversalOptions) { o.Addrs = []string{proxy.Addr()} })
	c := rig.On(t, rdb, keyhold.WithTTL(shortTTL))
	holds := holdMany(t, c, 10)
	proxy.SetDelay(roundTrip / 2)
	before, began := liveHeap(), time.Now()

	f := startFlood(t, c, goroutines, roundTrip/2)
	f.awaitTimeouts(t, early)
	atFirst := liveHeap()
	f.awaitTimeouts(t, late)
	if atLast := liveHeap(); atLast > atFirst+slack {
		t.Errorf("the heap had %.0f MB after %d calls, and %.0f MB after %d", atFirst, early, atLast, late)
	}
	wantRenewed(t, holds, began, shortTTL)
	f.stop()

	rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
	rig.Eventually(t, "the heap is back where it was", func() bool { return liveHeap() < before+slack/2 })
	for _, hold := range holds {
		rig.Is(t, hold.Unlock(), nil)
	}
}

func TestAFloodThatTakesAllTheCPULosesNoneOfThousandsOfHolds(t *testing.T) {
	// One core is as full as many, and leaves the rest to the other suites.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	// Under the race detector, the renewals alone must fit into a small share of that core.
	const ttl = 2 * shortTTL
	c := rig.Client(t, testenv.NewServer(t), keyhold.WithTTL(ttl))
	holds := holdMany(t, c, 2000)
	began := time.Now()

	f := startFlood(t, c, 200, time.Millisecond)
	f.awaitTimeouts(t, 5000)
	wantRenewed(t, holds, began, ttl)
	f.stop()
	rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
}
