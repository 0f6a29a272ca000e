package scenarios

import (
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestPastTheLimitOnCallsANewOneFailsAtOnceAndSaysWhy(t *testing.T) {
	const maxCalls, ttl = 10, 3 * time.Second
	forKinds(t, kinds, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c := newClient(redis, "a", keyhold.WithTTL(ttl))
		bridge.Root.Engine(c).MaxCalls = maxCalls // the real limit is too many goroutines for a test
		own := w.Start(rlock.New(c, "own")).Hold()
		w.Start(fairlock.New(newClient(redis, "rival"), "taken")).Hold()
		var waiters []*sim.Attempt
		for range maxCalls {
			waiters = append(waiters, w.Start(fairlock.New(c, "taken")))
		}

		wantOverloaded := func(what string, call func() error) {
			t.Helper()
			began := w.Now()
			err := beside(t, call)()
			if wantErr(t, err, keyhold.ErrUnavailable); !strings.Contains(err.Error(), "overloaded") || w.Now() > began {
				t.Errorf("%s failed after %v with: %v", what, w.Now()-began, err)
			}
		}
		lock, limiter := k.new(c, "free"), ratelimit.New(c, "api", ratelimit.Window(1, time.Second))
		wantOverloaded("Lock", func() error { _, err := lock.Lock(t.Context()); return err })
		wantOverloaded("TryLock", func() error { _, err := lock.TryLock(t.Context()); return err })
		wantOverloaded("Allow", func() error { _, err := limiter.Allow(t.Context()); return err })

		// What the client has is kept, and can be given up.
		time.Sleep(2 * ttl)
		wantErr(t, own.Unlock(), nil)
		for _, waiter := range waiters {
			wantPending(t, waiter)
			giveUp(t, waiter)
		}
		for range 2 * maxCalls { // or a call that has ended would still count
			wantErr(t, w.Start(lock).Hold().Unlock(), nil)
			wantAllowed(t, c, coldTrip)
		}
	})
}
