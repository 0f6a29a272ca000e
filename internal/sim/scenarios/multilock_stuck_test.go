package scenarios

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// keepTaking holds the lock again and again, and rests between, until stop is called.
func keepTaking(t *testing.T, lock keyhold.Locker, work, rest time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var taker sync.WaitGroup
	taker.Go(func() {
		for lock.Do(ctx, func(context.Context) error { time.Sleep(work); return nil }) == nil {
			time.Sleep(rest)
		}
	})
	return func() { cancel(); taker.Wait() }
}

func TestAMultiLockLetsOthersInWhileAMemberIsStuck(t *testing.T) {
	type members = []keyhold.Locker
	for name, build := range map[string]func(c *keyhold.Client) members{
		"rlocks": func(c *keyhold.Client) members { return members{rlock.New(c, "a"), rlock.New(c, "z")} },
		"wrappers": func(c *keyhold.Client) members {
			return members{wrapped{rlock.New(c, "a")}, wrapped{rlock.New(c, "z")}}
		},
		"a redlock": func(c *keyhold.Client) members {
			return members{rlock.New(c, "a"), redlock.New([]*keyhold.Client{c}, "z")}
		},
		"one lock twice": func(c *keyhold.Client) members {
			return members{wrapped{rlock.New(c, "a")}, rlock.New(c, "a"), rlock.New(c, "z"), wrapped{rlock.New(c, "z")}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
				stuck := w.Start(rlock.New(newClient(redis, "rival"), "z")).Hold()
				waiting := w.Start(multilock.New(build(newClient(redis, "az"))...), keyhold.MinHold(time.Hour))
				w.Until("it has its first member", func() bool { return taken(redis, "a") == 1 })
				other := w.Start(lettered(newClient(redis, "ab"), "ab"), keyhold.Wait(200*time.Millisecond)).Hold()

				wantErr(t, stuck.Unlock(), nil)
				if wantPending(t, waiting); taken(redis, "z") > 0 {
					t.Fatal("it holds a later member while it waits for an earlier one")
				}
				wantErr(t, other.Unlock(), nil)
				if holdBetween(t, w, waiting, 0, soon); taken(redis, "a", "z") != 2 {
					t.Fatal("it lacks a member")
				}
			})
		})
	}
}

func TestAMultiLockThatLetsGoKeepsItsPlaceAndItsOuterHold(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, rival := newClient(redis, "a"), fairlock.New(newClient(redis, "rival"), "z")
		stuck, outer := w.Start(rival).Hold(), w.Start(rlock.New(c, "a")).Hold()
		waiting := startInside(w, outer, multilock.New(rlock.New(c, "a"), rlock.New(c, "b"), fairlock.New(c, "z")))
		awaitWaiters(t, w, rival, 1)
		later := w.Start(rival)
		if wantPending(t, waiting); taken(redis, "a") != 1 || taken(redis, "b") != 0 {
			t.Fatal("it should have let go of b, and of no more than its own share of a")
		}

		wantErr(t, stuck.Unlock(), nil)
		hold := waiting.Hold()
		wantPending(t, later)
		wantErr(t, hold.Unlock(), nil)
		wantErr(t, outer.Unlock(), nil)
		later.Hold()
	})
}

func TestAStreamOfCallersForAStuckMemberStarvesNobody(t *testing.T) {
	for _, c := range []struct{ clients, callers int }{{1, 600}, {8, 600}, {120, 120}} {
		t.Run(fmt.Sprintf("%d callers on %d clients", c.callers, c.clients), func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
				const lasts = 1200 * time.Millisecond
				w.Start(rlock.New(newClient(redis, "rival"), "z")).Hold()
				var locks []keyhold.Locker
				for i := range c.clients + 1 {
					client, link := warmClient(t, redis, fmt.Sprint("p", i))
					link.SetRoundTrip(2 * time.Millisecond)
					locks = append(locks, lettered(client, map[bool]string{true: "ab", false: "az"}[i == c.clients]))
				}
				var callers sync.WaitGroup
				defer callers.Wait()
				callers.Go(func() {
					for i := range c.callers {
						callers.Go(func() { _, _ = locks[i%c.clients].Lock(t.Context(), keyhold.Wait(time.Second)) })
						time.Sleep(lasts / time.Duration(c.callers))
					}
				})
				for began := w.Now(); w.Now()-began < lasts; time.Sleep(20 * time.Millisecond) {
					wantErr(t, w.Start(locks[c.clients], keyhold.Wait(400*time.Millisecond)).Hold().Unlock(), nil)
				}
			})
		})
	}
}

// Each is held for far longer than a first patience, and they are never free together.
func TestMembersThatAreHeldByTurnsDoNotStarveAMultiLock(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const work = 500 * time.Millisecond
		defer keepTaking(t, rlock.New(newClient(redis, "first"), "a"), work, 0)()
		time.Sleep(work / 2)
		defer keepTaking(t, rlock.New(newClient(redis, "second"), "z"), work, 0)()
		wantErr(t, w.Start(lettered(newClient(redis, "both"), "az"), keyhold.Wait(12*work)).Hold().Unlock(), nil)
	})
}

func TestALargeMultiLockGetsInUnderChurn(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "large")
		link.SetRoundTrip(2 * time.Millisecond)
		members, keys := manyLocks(c, 300)
		others := newClient(redis, "others")
		for i := 5; i < len(keys); i += 10 {
			defer keepTaking(t, rlock.New(others, keys[i]), time.Duration(30+i/2)*time.Millisecond, 0)()
		}
		wantErr(t, w.Start(multilock.New(members...), keyhold.Wait(5*time.Second)).Hold().Unlock(), nil)
	})
}

func TestALongWaitWithNothingHeldEarnsNoLongPatience(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		rival := newClient(redis, "rival")
		a, z := rlock.New(rival, "a"), rlock.New(rival, "z")
		stuck := w.Start(z).Hold()
		waiting := w.Start(lettered(newClient(redis, "az"), "az"))
		time.Sleep(time.Minute)
		first := w.Start(a).Hold()
		wantErr(t, stuck.Unlock(), nil)
		wantPending(t, waiting)
		w.Start(z).Hold()
		wantErr(t, first.Unlock(), nil)
		holdBetween(t, w, w.Start(a), 0, soon)
	})
}

// A lease of 200 ms caps each member's TTL. The first member is kept for longer than that, since the last moves.
func TestMembersAreKeptAndRenewedWhileTheAwaitedOneChangesHands(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const lease = 200 * time.Millisecond
		rival := fairlock.New(newClient(redis, "rival"), "z")
		for range 40 {
			defer keepTaking(t, rival, 10*time.Millisecond, time.Second)()
		}
		c := newClient(redis, "az")
		a := rlock.New(c, "a")
		awaitWaiters(t, w, rival, 39)
		waiting := w.Start(multilock.New(a, fairlock.New(c, "z")), keyhold.Lease(lease))
		w.Until("it has its first member", func() bool { return taken(redis, "a") == 1 })
		owner := inspect(t, a).Holders[0].Owner

		hold := holdBetween(t, w, waiting, lease, soon)
		if left := time.Until(hold.ValidUntil()); hold.Parts()[0].Owner() != owner || left < lease*9/10 {
			t.Fatalf("the first member went from %s to %s, and %v are left", owner, hold.Parts()[0].Owner(), left)
		}
	})
}

func TestAMemberLostWhileTheAwaitedOneChangesHandsIsTakenAgain(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		rival := newClient(redis, "rival")
		z := fairlock.New(rival, "z")
		for range 10 {
			defer keepTaking(t, z, 10*time.Millisecond, time.Second)()
		}
		awaitWaiters(t, w, z, 9)
		c := newClient(redis, "az")
		waiting := w.Start(multilock.New(rlock.New(c, "a"), fairlock.New(c, "z")))
		w.Until("its first member is deleted", func() bool { return redis.Primary().Do("del", "a").Int == 1 })
		thief := startTry(w, rlock.New(rival, "a")).Hold()

		awaitWaiters(t, w, rlock.New(rival, "a"), 1)
		wantErr(t, thief.Unlock(), nil)
		wantErr(t, waiting.Hold().Unlock(), nil)
	})
}
