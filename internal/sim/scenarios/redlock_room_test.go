package scenarios

import (
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestRedlockNewcomersShareTheAttemptsOfThoseWhoWait(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		const newcomers = 100
		clients, links := threeServers(t, w)
		lock := redlock.New(clients, "order")
		holder := w.Start(lock).Hold()
		first := w.Start(lock)
		wantPending(t, first)

		tries, began := links[0].On(sim.Verb("try"), sim.Count()), w.Now()
		var attempts []*sim.Attempt
		for range newcomers {
			attempts = append(attempts, w.Start(lock, keyhold.Wait(time.Second)))
			time.Sleep(time.Millisecond)
		}
		for _, a := range attempts {
			_, err := a.Result()
			if wantErr(t, err, keyhold.ErrBusy); !strings.Contains(err.Error(), holder.Owner()) || w.Now()-began < time.Second {
				t.Fatalf("after %v a call failed with: %v", w.Now()-began, err)
			}
		}
		if tries.Times() > newcomers/10 {
			t.Fatalf("%d callers made %d attempts", newcomers, tries.Times())
		}
		wantErr(t, holder.Unlock(), nil)
		wantErr(t, holdBetween(t, w, first, 0, soon).Unlock(), nil)
	})
}

// The key goes with no message, so the waiter's news is out of date.
func TestRedlockWithATinyWaitMakesItsOwnAttemptBesideAWaiter(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
		lock := redlock.New([]*keyhold.Client{newClient(redis, "a")}, "order")
		wantPending(t, w.Start(lock))
		redis.Primary().Do("del", "order")
		w.Start(lock, keyhold.Wait(time.Microsecond)).Hold()
	})
}

func TestAWaitingRedlockPilesUpNoReleasesOnAServerThatLoads(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		w.Start(rlock.New(clients[0], "order")).Hold()
		outage := links[2].On(sim.Key("order"), loading)
		attempt := w.Start(redlock.New(clients, "order"))
		time.Sleep(10 * time.Second)

		releasing := map[string]bool{}
		for _, command := range outage.Matched() {
			for _, call := range command.Calls() {
				if call.Verb() == "release" {
					releasing[call.Owner] = true
				}
			}
		}
		if len(releasing) > 25 {
			t.Fatalf("one waiter has %d releases under way", len(releasing))
		}
		outage.Release() // that server decides the vote
		wantErr(t, holdBetween(t, w, attempt, 0, soon).Unlock(), nil)
	})
}

func TestARedlockNeedsRoomOnAMajorityOfItsClients(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		bridge.Root.Engine(clients[0]).MaxCalls = 0
		bridge.Root.Engine(clients[1]).MaxCalls = 20
		asked := links[0].On(sim.Verb("try"), sim.Count())
		lock := redlock.New(clients, "order")
		for range 2 { // the second round finds the room that the first has left
			holder := w.Start(lock).Hold()
			if asked.Release(); asked.Times() > 0 {
				t.Fatal("the client that had no room was asked")
			}
			var waiters []*sim.Attempt
			for range 20 {
				waiters = append(waiters, w.Start(lock))
				time.Sleep(5 * time.Millisecond)
			}
			wantPending(t, waiters[15])
			wantUnavailable(t, w.Start(lock), "overloaded")
			for _, a := range waiters {
				a.Cancel()
				_, _ = a.Result()
			}
			wantErr(t, holder.Unlock(), nil)
			time.Sleep(soon)
		}
	})
}

// The first grant comes too late for its lease, and its release is slow. Nobody else wants the lock.
func TestALateRedlockAttemptIsNotNamedAsTheHolder(t *testing.T) {
	for name, wrap := range map[string]func(keyhold.Locker) keyhold.Locker{
		"alone":           func(l keyhold.Locker) keyhold.Locker { return l },
		"in a multi-lock": func(l keyhold.Locker) keyhold.Locker { return multilock.New(l) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
				c, link := warmClient(t, redis, "a")
				link.Once(sim.Verb("try"), sim.DelayRequest(1200*time.Millisecond))
				link.On(sim.Verb("release"), sim.DelayRequest(2*time.Second))
				lock := wrap(redlock.New([]*keyhold.Client{c}, "order"))
				wantFailure(t, w.Start(lock, keyhold.Lease(time.Second), keyhold.Wait(2*time.Second)), keyhold.ErrUnavailable)
			})
		})
	}
}
