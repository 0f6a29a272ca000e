package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// play counts the cycles of a crowd until its lock has been called many more times.
func play(t *testing.T, l load, lock cycle) (*crowd, sample, error) {
	t.Helper()
	var calls atomic.Int64
	c := startCrowd(l, []cycle{func(ctx context.Context, name string, work func()) error {
		defer calls.Add(1)
		return lock(ctx, name, work)
	}})
	defer c.stop()
	called := func() error {
		enough := calls.Load() + 1000
		return await(t.Context(), "calls", func() (bool, error) { return calls.Load() >= enough, nil })
	}
	if err := errors.Join(called(), c.count(called)); err != nil {
		t.Fatal(err)
	}
	got, err := c.finish()
	return c, got, err
}

func noLock(_ context.Context, _ string, work func()) error {
	work()
	return nil
}

func TestALockThatDoesNotExcludeIsCaught(t *testing.T) {
	for name, names := range map[string]naming{"one name": oneName, "skewed": skewedNames} {
		if _, _, err := play(t, load{goroutines: 8, names: names}, noLock); !errors.Is(err, errOverlap) {
			t.Errorf("%s: got %v, want %v", name, err, errOverlap)
		}
	}
}

func TestHoldersThatMayMeetAreNotAnOverlap(t *testing.T) {
	var mu sync.Mutex
	exclusive := func(ctx context.Context, name string, work func()) error {
		mu.Lock()
		defer mu.Unlock()
		return noLock(ctx, name, work)
	}
	for name, test := range map[string]struct {
		load
		lock cycle
	}{
		"a real lock": {load{goroutines: 8, names: oneName}, exclusive},
		"a name each": {load{goroutines: 8, names: freshNames}, noLock},
		"shared":      {load{goroutines: 8, names: oneName, shared: true}, noLock},
	} {
		if _, got, err := play(t, test.load, test.lock); err != nil || got.cycles == 0 {
			t.Errorf("%s: %d cycles, error %v", name, got.cycles, err)
		}
	}
}

func TestFailedCallsAreNotCycles(t *testing.T) {
	broken := errors.New("broken")
	for name, lock := range map[string]cycle{
		"lock":   func(context.Context, string, func()) error { return broken },
		"unlock": func(_ context.Context, _ string, work func()) error { work(); return broken },
	} {
		_, got, err := play(t, solo, lock)
		if err != nil || got.values[rate] != 0 || got.failures == 0 || !errors.Is(got.failure, broken) {
			t.Errorf("failing %s: got %+v, error %v", name, got, err)
		}
	}
}

func TestAWaitThatNeverEndsIsTheWorst(t *testing.T) {
	for name, starve := range map[string]func(context.Context) error{
		"blocked": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"refused": func(context.Context) error { return errRefused },
	} {
		victim, _ := nameEach(0)(0)()
		waiting := make(chan struct{})
		begin := sync.OnceFunc(func() { close(waiting) })
		c, got, err := play(t, solo.of(2), func(ctx context.Context, name string, work func()) error {
			if name == victim {
				begin()
				return starve(ctx)
			}
			<-waiting
			return noLock(ctx, name, work)
		})
		if whole := c.until.Sub(c.from).Seconds(); err != nil || got.values[worstWait] < whole {
			t.Errorf("%s: worst wait %v s in a round of %v s, error %v", name, got.values[worstWait], whole, err)
		}
	}
}

func TestWorkIsNeverCutShort(t *testing.T) {
	for range 20 {
		began := time.Now()
		occupy(time.Millisecond)
		if took := time.Since(began); took < time.Millisecond {
			t.Fatalf("1 ms of work took %v", took)
		}
	}
}
