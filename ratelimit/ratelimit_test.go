package ratelimit_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// frozen is a server whose clock moves only when told.
type frozen struct {
	*miniredis.Miniredis
	kh  *keyhold.Client
	now time.Time
}

func freeze(t *testing.T, opts ...keyhold.ClientOption) *frozen {
	t.Helper()
	f := &frozen{Miniredis: miniredis.RunT(t), now: time.Unix(2_000_000_000, 0)}
	f.SetTime(f.now)
	rdb := redis.NewClient(&redis.Options{Addr: f.Addr()})
	kh, err := keyhold.New(rdb, append(opts, keyhold.WithReplicaAcks(0))...)
	is(t, err, nil)
	t.Cleanup(func() { is(t, errors.Join(kh.Close(), rdb.Close()), nil) })
	f.kh = kh
	return f
}

func (f *frozen) advance(d time.Duration) {
	f.now = f.now.Add(d)
	f.SetTime(f.now)
	f.FastForward(d)
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func expect(t *testing.T, l *ratelimit.Limiter, n int, want ratelimit.Result) {
	t.Helper()
	got, err := l.AllowN(t.Context(), n)
	is(t, err, nil)
	if got != want {
		t.Fatalf("AllowN(%d) = %+v, want %+v", n, got, want)
	}
}

func granted(remaining int, reset time.Duration) ratelimit.Result {
	return ratelimit.Result{Allowed: true, Remaining: remaining, ResetAfter: reset}
}

func refused(remaining int, retry, reset time.Duration) ratelimit.Result {
	return ratelimit.Result{Remaining: remaining, RetryAfter: retry, ResetAfter: reset}
}

func TestGCRAAllowsABurstAndThenThePace(t *testing.T) {
	f := freeze(t)
	l := ratelimit.New(f.kh, "n", ratelimit.GCRA(60, time.Minute, 5))
	expect(t, l, 0, granted(5, 0))
	if f.Exists("n") {
		t.Fatal("a read made a key")
	}
	expect(t, l, 3, granted(2, 3*time.Second))
	expect(t, l, 3, refused(2, time.Second, 3*time.Second))
	expect(t, l, 2, granted(0, 5*time.Second))
	f.advance(400 * time.Millisecond)
	expect(t, l, 1, refused(0, 600*time.Millisecond, 4600*time.Millisecond))
	f.advance(600 * time.Millisecond)
	expect(t, l, 1, granted(0, 5*time.Second))
	f.advance(5*time.Second + time.Millisecond)
	if f.Exists("n") {
		t.Fatal("the key outlived a whole allowance")
	}
	expect(t, l, 5, granted(0, 5*time.Second))
}

func TestGCRAIsExactAboveOneEventAMicrosecond(t *testing.T) {
	f := freeze(t)
	l := ratelimit.New(f.kh, "bytes", ratelimit.GCRA(1e9, time.Second, 1e9))
	for _, step := range []struct{ n, remaining int }{{1, 1e9 - 1}, {1, 1e9 - 2}, {1e9 - 2, 0}} {
		got, err := l.AllowN(t.Context(), step.n)
		if err != nil || !got.Allowed || got.Remaining != step.remaining {
			t.Fatalf("AllowN(%d) = %+v, %v, want %d remaining", step.n, got, err, step.remaining)
		}
	}
}

func TestWindowOpensWithItsFirstEventAndIsNeverProlonged(t *testing.T) {
	f := freeze(t)
	l := ratelimit.New(f.kh, "n", ratelimit.Window(3, time.Minute))
	expect(t, l, 0, granted(3, 0))
	expect(t, l, 1, granted(2, time.Minute))
	f.advance(40 * time.Second)
	expect(t, l, 3, refused(2, 20*time.Second, 20*time.Second))
	expect(t, l, 2, granted(0, 20*time.Second))
	if ttl := f.TTL("n"); ttl != 20*time.Second+time.Millisecond {
		t.Fatalf("the key has %v left", ttl)
	}
	f.advance(20 * time.Second)
	expect(t, l, 3, granted(0, time.Minute))
}

func TestNewNumbersApplyToWhatWasSpent(t *testing.T) {
	f := freeze(t)
	expect(t, ratelimit.New(f.kh, "g", ratelimit.GCRA(1, time.Hour, 2)), 2, granted(0, 2*time.Hour))
	expect(t, ratelimit.New(f.kh, "g", ratelimit.GCRA(1, time.Second, 2)), 1, refused(0, time.Second, 2*time.Second))
	expect(t, ratelimit.New(f.kh, "w", ratelimit.Window(5, time.Hour)), 5, granted(0, time.Hour))
	expect(t, ratelimit.New(f.kh, "w", ratelimit.Window(2, time.Minute)), 1, refused(0, time.Minute, time.Minute))
}

func TestConcurrentCallersShareTheLimitAndASmallKey(t *testing.T) {
	for kind, limit := range map[string]ratelimit.Limit{"gcra": ratelimit.GCRA(1, time.Hour, 50), "window": ratelimit.Window(50, time.Hour)} {
		f := freeze(t)
		var (
			allowed atomic.Int32
			wg      sync.WaitGroup
		)
		for range 200 {
			wg.Go(func() {
				if r, err := ratelimit.New(f.kh, "n", limit).Allow(t.Context()); err != nil {
					t.Error(err)
				} else if r.Allowed {
					allowed.Add(1)
				}
			})
		}
		wg.Wait()
		if value, _ := f.Get("n"); allowed.Load() != 50 || len(value) >= 200 || len(f.Keys()) != 1 {
			t.Errorf("%s: allowed %d of 50, with keys %q and value %q", kind, allowed.Load(), f.Keys(), value)
		}
	}
}

func TestOtherDataIsRefusedAndUntouched(t *testing.T) {
	f := freeze(t)
	is(t, f.Set("counter", "7"), nil)
	f.HSet("hash", "a", "b")
	expect(t, ratelimit.New(f.kh, "window", ratelimit.Window(1, time.Hour)), 1, granted(0, time.Hour))
	before := f.Dump()
	for _, name := range f.Keys() {
		l := ratelimit.New(f.kh, name, ratelimit.GCRA(1, time.Second, 1))
		_, err := l.Allow(t.Context())
		is(t, err, keyhold.ErrWrongKind)
		_, err = l.Wait(t.Context())
		is(t, err, keyhold.ErrWrongKind)
	}
	if after := f.Dump(); after != before {
		t.Fatalf("the data changed from\n%s\nto\n%s", before, after)
	}
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	kh, good := keyholdtest.New(t), ratelimit.Window(2, time.Second)
	for what, l := range map[string]*ratelimit.Limiter{
		"no client":     ratelimit.New(nil, "n", good),
		"no name":       ratelimit.New(kh, "", good),
		"long name":     ratelimit.New(kh, strings.Repeat("n", 4097), good),
		"zero limit":    ratelimit.New(kh, "n", ratelimit.Limit{}),
		"no events":     ratelimit.New(kh, "n", ratelimit.Window(0, time.Second)),
		"no burst":      ratelimit.New(kh, "n", ratelimit.GCRA(1, time.Second, 0)),
		"bare period":   ratelimit.New(kh, "n", ratelimit.Window(1, 60)),
		"endless burst": ratelimit.New(kh, "n", ratelimit.GCRA(1, time.Hour, 1e9)),
	} {
		_, allowErr := l.Allow(t.Context())
		_, waitErr := l.Wait(t.Context())
		if !errors.Is(allowErr, keyhold.ErrInvalid) || !errors.Is(waitErr, keyhold.ErrInvalid) {
			t.Errorf("%s: got %v and %v", what, allowErr, waitErr)
		}
	}
	l := ratelimit.New(kh, "n", good)
	for _, n := range []int{-1, 3} {
		_, err := l.WaitN(t.Context(), n)
		is(t, err, keyhold.ErrInvalid)
	}
	var none context.Context
	_, err := l.Allow(none)
	is(t, err, keyhold.ErrInvalid)
}
