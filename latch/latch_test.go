package latch_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/leaktest"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// gives checks the results of a call, as in gives(t, 1)(l.Count(ctx)).
func gives[T comparable](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if got != want || err != nil {
			t.Fatalf("got %v and error %v, want %v", got, err, want)
		}
	}
}

// waiting returns once a Wait on the latch "n" has read it and subscribed.
func waiting(ctx context.Context, t *testing.T, server *keyholdtest.Server, l *latch.Latch) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- l.Wait(ctx) }()
	for rdb := server.Redis(); len(rdb.PubSubChannels(ctx, "keyhold:latch:n").Val()) == 0; time.Sleep(time.Millisecond) {
		if len(done) > 0 {
			t.Fatalf("Wait returned %v at once", <-done)
		}
	}
	return done
}

func TestARoundFromSetToZeroAndAgain(t *testing.T) {
	ctx, l := t.Context(), latch.New(keyholdtest.New(t), "n")
	for range 2 {
		gives(t, true)(l.TrySetCount(ctx, 3, time.Minute))
		gives(t, false)(l.TrySetCount(ctx, 9, time.Minute))
		gives(t, 2)(l.CountDown(ctx))
		gives(t, 1)(l.CountDownAs(ctx, "latch"))
		gives(t, 1)(l.CountDownAs(ctx, "latch"))
		gives(t, 1)(l.Count(ctx))
		gives(t, 0)(l.CountDown(ctx))
		gives(t, 0)(l.CountDown(ctx))
		is(t, l.Wait(ctx), nil)
	}
}

func TestAnUnsetLatchIsNotOpen(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, l := t.Context(), latch.New(server.Client(), "n")
	_, countErr := l.Count(ctx)
	_, downErr := l.CountDown(ctx)
	for _, err := range []error{countErr, downErr, l.Wait(ctx)} {
		is(t, err, latch.ErrNotSet)
	}
	gives(t, int64(0))(server.Redis().DBSize(ctx).Result())
}

func TestOneOfManySetsAndEveryCountCounts(t *testing.T) {
	const workers = 30
	server := keyholdtest.NewServer(t)
	clients := []*keyhold.Client{server.Client(), server.Client()}
	var (
		setters, begun atomic.Int32
		wg             sync.WaitGroup
	)
	for i := range workers {
		wg.Go(func() {
			ctx, l := t.Context(), latch.New(clients[i%2], "n")
			set, setErr := l.TrySetCount(ctx, workers, time.Minute)
			if begun.Add(1); set {
				setters.Add(1)
			}
			_, downErr := l.CountDown(ctx)
			if err := errors.Join(setErr, downErr, l.Wait(ctx)); err != nil || begun.Load() != workers {
				t.Errorf("passed after %d of %d, with error %v", begun.Load(), workers, err)
			}
		})
	}
	wg.Wait()
	gives(t, int32(1))(setters.Load(), nil)
	gives(t, int64(2))(server.Redis().HLen(t.Context(), "n").Result())
}

func TestEachCountProlongsAndZeroLingers(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, rdb, l := t.Context(), server.Redis(), latch.New(server.Client(keyhold.WithTTL(5*time.Hour)), "n")
	gives(t, true)(l.TrySetCount(ctx, 2, time.Hour))
	gives(t, true)(rdb.Expire(ctx, "n", time.Minute).Result())
	gives(t, 1)(l.CountDown(ctx))
	gives(t, time.Hour)(rdb.PTTL(ctx, "n").Val().Round(10*time.Minute), nil)
	gives(t, 0)(l.CountDown(ctx))
	gives(t, 5*time.Hour)(rdb.PTTL(ctx, "n").Val().Round(10*time.Minute), nil)
}

func TestWaitersOfAnAbandonedLatchGetAnError(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, l := t.Context(), latch.New(server.Client(), "n")
	gives(t, true)(l.TrySetCount(ctx, 1, time.Minute))
	done := waiting(ctx, t, server, l)
	gives(t, true)(server.Redis().PExpire(ctx, "n", time.Millisecond).Result())
	is(t, <-done, latch.ErrExpired)
}

func TestALaterLatchDoesNotLetAnAbandonedOnesWaitersThrough(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, l := t.Context(), latch.New(server.Client(), "n")
	gives(t, true)(l.TrySetCount(ctx, 1, time.Minute))
	done := waiting(ctx, t, server, l)
	gives(t, int64(1))(server.Redis().Del(ctx, "n").Result())
	gives(t, true)(l.TrySetCount(ctx, 1, time.Minute))
	gives(t, 0)(l.CountDown(ctx))
	is(t, <-done, latch.ErrExpired)
}

func TestOnlyTheCountEndsAWaitWell(t *testing.T) {
	server := keyholdtest.NewServer(t)
	kh := server.Client()
	ctx, l := t.Context(), latch.New(kh, "n")
	gives(t, true)(l.TrySetCount(ctx, 1, time.Minute))
	done := waiting(ctx, t, server, l)
	gives(t, int64(1))(server.Redis().Publish(ctx, "keyhold:latch:n", "0").Result())

	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	is(t, l.Wait(short), context.DeadlineExceeded)
	is(t, kh.Close(), nil)
	is(t, <-done, keyhold.ErrClosed)
	for _, err := range tryAll(ctx, l) {
		is(t, err, keyhold.ErrClosed)
	}
}

func tryAll(ctx context.Context, l *latch.Latch) []error {
	_, setErr := l.TrySetCount(ctx, 1, time.Minute)
	_, downErr := l.CountDown(ctx)
	_, asErr := l.CountDownAs(ctx, "id")
	_, countErr := l.Count(ctx)
	return []error{setErr, downErr, asErr, countErr, l.Wait(ctx)}
}

func TestOtherDataIsRefusedAndUntouched(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, rdb, kh := t.Context(), server.Redis(), server.Client()
	is(t, rdb.Set(ctx, "string", "3", time.Hour).Err(), nil)
	is(t, rdb.HSet(ctx, "lasting", "latch", "1 1 1 1", "setters", "").Err(), nil)
	is(t, rdb.HSet(ctx, "hash", "latch", "open").Err(), nil)
	is(t, rdb.Expire(ctx, "hash", time.Hour).Err(), nil)
	hold, err := rlock.New(kh, "lock").Lock(ctx)
	is(t, err, nil)
	for _, name := range []string{"string", "lasting", "hash", "lock"} {
		for _, err := range tryAll(ctx, latch.New(kh, name)) {
			is(t, err, keyhold.ErrWrongKind)
		}
	}
	gives(t, "3")(rdb.Get(ctx, "string").Result())
	gives(t, "1 1 1 1")(rdb.HGet(ctx, "lasting", "latch").Result())
	gives(t, int64(1))(rdb.HLen(ctx, "hash").Result())
	is(t, hold.Unlock(), nil)
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	ctx, kh := t.Context(), keyholdtest.New(t)
	l := latch.New(kh, "n")
	var none context.Context
	errs := tryAll(none, l)
	for _, bad := range []*latch.Latch{latch.New(nil, "n"), latch.New(kh, ""), latch.New(kh, strings.Repeat("n", 4097))} {
		errs = append(errs, tryAll(ctx, bad)...)
	}
	_, noCount := l.TrySetCount(ctx, 0, time.Minute)
	_, bareTTL := l.TrySetCount(ctx, 1, 30)
	_, noID := l.CountDownAs(ctx, "")
	for _, err := range append(errs, noCount, bareTTL, noID) {
		is(t, err, keyhold.ErrInvalid)
	}
}
