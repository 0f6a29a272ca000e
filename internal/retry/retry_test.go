package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

var down = errs.Unavailable(errors.New("down"))

func TestWhenDoGivesUp(t *testing.T) {
	const ttl = 10 * time.Second
	for name, c := range map[string]struct {
		policy      Policy
		err         error
		attempts    int // 0 for many
		least, most time.Duration
	}{
		"success":           {New(ttl, 1), nil, 1, 0, 0},
		"busy":              {New(ttl, 1), errs.ErrBusy, 1, 0, 0},
		"permanent":         {New(ttl, 1), errs.Permanent(down), 1, 0, 0},
		"an outage":         {New(ttl, 1), down, 0, ttl, ttl + 250*time.Millisecond},
		"briefly":           {New(ttl, 1).Brief(), down, Attempts, time.Millisecond, 20 * time.Millisecond},
		"timeouts, briefly": {New(ttl, 1).Brief(), errs.Unavailable(errs.ErrTimeout), 2, time.Millisecond, 20 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, attempts := time.Now(), 0
				err := c.policy.Do(t.Context(), func() error { attempts++; return c.err })
				if took := time.Since(began); !errors.Is(err, c.err) || took < c.least || took > c.most {
					t.Errorf("got %v after %v", err, took)
				}
				if c.attempts > 0 && attempts != c.attempts || c.attempts == 0 && (attempts < 40 || attempts > 90) {
					t.Errorf("it made %d attempts", attempts)
				}
			})
		})
	}
}

func TestACancelledCallAlsoTellsOfTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := New(time.Minute, 1).Do(ctx, func() error { return down }); !errors.Is(err, down) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestALateArrivalGetsItsOwnTTLOfASharedOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy, outage, first := New(time.Second, 1), new(Outage), time.Now()
		outage.Add(down)
		time.Sleep(600 * time.Millisecond)
		second := time.Now()
		time.Sleep(400 * time.Millisecond)
		if !policy.GivesUp(outage, first) || policy.GivesUp(outage, second) {
			t.Error("after a TTL, the first caller alone should give up")
		}
	})
}

func TestPausesFollowFromTheSeed(t *testing.T) {
	draw := func(p Policy) [2]time.Duration { return [2]time.Duration{p.Jitter(time.Hour), p.Jitter(time.Hour)} }
	first, again, other := draw(New(0, 1)), draw(New(0, 1)), draw(New(0, 2))
	if first != again || first == other || first[0] == first[1] {
		t.Errorf("drew %v and %v from one seed, and %v from another", first, again, other)
	}
}
