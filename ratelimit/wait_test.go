package ratelimit_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/ratelimit"
)

var hourly = map[string]ratelimit.Limit{"gcra": ratelimit.GCRA(2, time.Hour, 2), "window": ratelimit.Window(2, time.Hour)}

// goWait waits for two events.
func goWait(ctx context.Context, l *ratelimit.Limiter) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := l.WaitN(ctx, 2)
		done <- err
	}()
	return done
}

// awaitRetry polls until a call for two events is told to retry after want.
func awaitRetry(t *testing.T, l *ratelimit.Limiter, want time.Duration) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		got, err := l.AllowN(t.Context(), 2)
		is(t, err, nil)
		if got.RetryAfter == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %+v, want a retry after %v", got, want)
		}
	}
}

func TestWaitersKeepThePace(t *testing.T) {
	const waiters = 30
	// The last four are behind more than a second of reservations.
	for kind, limit := range map[string]ratelimit.Limit{
		"gcra":   ratelimit.GCRA(20, time.Second, 2),
		"window": ratelimit.Window(2, 100*time.Millisecond),
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l, began := ratelimit.New(keyholdtest.New(t), "n", limit), time.Now()
			var (
				mu     sync.Mutex
				passed int
				wg     sync.WaitGroup
			)
			for range waiters {
				wg.Go(func() {
					r, err := l.Wait(t.Context())
					mu.Lock()
					defer mu.Unlock()
					passed++
					if due := 2 + int(time.Since(began)/(50*time.Millisecond)); err != nil || !r.Allowed || passed > due {
						t.Errorf("waiter %d of %d due: %+v, %v", passed, due, r, err)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestHopelessWaitFailsAtOnceAndSpendsNothing(t *testing.T) {
	for kind, limit := range hourly {
		l := ratelimit.New(freeze(t).kh, kind, limit)
		expect(t, l, 2, granted(0, time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		got, err := l.WaitN(ctx, 2)
		is(t, err, context.DeadlineExceeded)
		is(t, ctx.Err(), nil)
		cancel()
		if want := refused(0, time.Hour, time.Hour); got != want {
			t.Fatalf("%s: got %+v, want %+v", kind, got, want)
		}
		expect(t, l, 2, got)
	}
}

func TestWaitReservesItsTurnAndGivesItBack(t *testing.T) {
	for kind, limit := range hourly {
		l := ratelimit.New(freeze(t).kh, kind, limit)
		expect(t, l, 2, granted(0, time.Hour))
		ctx, cancel := context.WithCancel(t.Context())
		done := goWait(ctx, l)
		awaitRetry(t, l, 2*time.Hour)
		cancel()
		is(t, <-done, context.Canceled)
		awaitRetry(t, l, time.Hour)
	}
}

func TestACrowdOfWaitersReservesOnlyOneDistantTurn(t *testing.T) {
	f := freeze(t)
	l := ratelimit.New(f.kh, "n", hourly["gcra"])
	expect(t, l, 2, granted(0, time.Hour))
	first := goWait(t.Context(), l)
	awaitRetry(t, l, 2*time.Hour)
	// It could have the turn after that, but sleeps without reserving it.
	before := f.CommandCount()
	second := goWait(t.Context(), l)
	for f.CommandCount() == before {
		time.Sleep(time.Millisecond)
	}
	expect(t, l, 2, refused(0, 2*time.Hour, 2*time.Hour))

	is(t, f.kh.Close(), nil)
	is(t, <-first, keyhold.ErrClosed)
	is(t, <-second, keyhold.ErrClosed)
	_, err := l.Allow(t.Context())
	is(t, err, keyhold.ErrClosed)
}

func TestATurnWithAnotherBehindItIsNotGivenBack(t *testing.T) {
	f := freeze(t)
	l := ratelimit.New(f.kh, "n", hourly["gcra"])
	expect(t, l, 2, granted(0, time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	first := goWait(ctx, l)
	awaitRetry(t, l, 2*time.Hour)
	f.advance(time.Hour)
	goWait(t.Context(), l)
	awaitRetry(t, l, 2*time.Hour)

	before := f.CommandCount()
	cancel()
	is(t, <-first, context.Canceled)
	for f.CommandCount() == before {
		time.Sleep(time.Millisecond)
	}
	expect(t, l, 2, refused(0, 2*time.Hour, 2*time.Hour))
}
