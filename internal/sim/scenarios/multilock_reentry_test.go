package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
)

func startInside(w *sim.World, outer *keyhold.Hold, lock keyhold.Locker, opts ...keyhold.Option) *sim.Attempt {
	return w.StartCall(func(context.Context) (*keyhold.Hold, error) { return lock.Lock(outer.Context(), opts...) })
}

func TestAMultiLockIsReenteredAndLeftInBulk(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const roundTrip, allowed = 10 * time.Millisecond, 25
		c, link := warmClient(t, redis, "a")
		link.SetRoundTrip(roundTrip)
		members, keys := manyLocks(c, 1000)
		lock := multilock.New(members...)
		outer := w.Start(lock).Hold()
		wantCounts := func(want string) {
			t.Helper()
			for i, part := range outer.Parts() {
				if got := redis.Primary().Do("hget", keys[i], part.Owner()).Text; got != want {
					t.Fatalf("%s has a count of %q, want %s", keys[i], got, want)
				}
			}
		}

		inner := holdBetween(t, w, startInside(w, outer, lock), 0, allowed*roundTrip)
		wantCounts("2")
		began := w.Now()
		if wantErr(t, inner.Unlock(), nil); w.Now()-began > allowed*roundTrip {
			t.Fatalf("Unlock took %v", w.Now()-began)
		}
		wantCounts("1")
	})
}

func TestReenteredMembersGiveUpTogetherInAnOutage(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		members, keys := manyLocks(c, 10)
		lock := multilock.New(members...)
		outer := w.Start(lock).Hold()
		outage := link.On(sim.Verb("count"), loading)

		began := w.Now()
		if wantFailure(t, startInside(w, outer, lock, keyhold.Wait(0)), keyhold.ErrUnavailable); w.Now()-began > 5*time.Second {
			t.Fatalf("one attempt took %v", w.Now()-began)
		}
		outage.Release()
		if wantErr(t, outer.Unlock(), nil); taken(redis, keys...) > 0 {
			t.Fatal("a member is still taken")
		}
	})
}
