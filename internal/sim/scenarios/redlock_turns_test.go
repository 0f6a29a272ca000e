package scenarios

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// loopOn has a goroutine for each of locks take it again and again, until stop is called.
func loopOn(t *testing.T, work time.Duration, locks ...keyhold.Locker) (stop func() (holds int)) {
	ctx, cancel := context.WithCancel(t.Context())
	var takers sync.WaitGroup
	var holds atomic.Int64
	for _, lock := range locks {
		takers.Go(func() {
			for lock.Do(ctx, func(context.Context) error { time.Sleep(work); return nil }) == nil {
				holds.Add(1)
			}
		})
	}
	return func() int { cancel(); takers.Wait(); return int(holds.Load()) }
}

// The newcomer relies on the attempts of a waiter that then leaves.
func TestARedlockThatWasFreeThroughoutACallIsNotBusy(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		lock := redlock.New(clients, "order")
		holder := w.Start(lock).Hold()
		for _, link := range links {
			link.SetRoundTrip(200 * time.Millisecond)
		}
		first := w.Start(lock)
		time.Sleep(3 * time.Second)
		awaitTimes(t, w, links[0].On(sim.Verb("try"), sim.Count()), 1)
		time.Sleep(10 * time.Millisecond) // the servers have refused that attempt
		wantErr(t, holder.Unlock(), nil)

		newcomer := w.Start(lock, keyhold.Wait(150*time.Millisecond))
		time.Sleep(time.Millisecond)
		first.Cancel()
		if _, err := newcomer.Result(); err != nil {
			t.Fatalf("%s had unlocked before the call, which failed with: %v", holder.Owner(), err)
		}
	})
}

func TestARedlockWhoseServersAllHangIsUnavailableAndNotBusy(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		lock := redlock.New(clients, "order")
		w.Start(lock).Hold()
		wantPending(t, w.Start(lock))
		for _, link := range links {
			link.Partition()
		}
		time.Sleep(100 * time.Millisecond)
		began := w.Now()
		wantFailure(t, w.Start(lock, keyhold.Wait(2*time.Second)), keyhold.ErrUnavailable)
		if took := w.Now() - began; took > 2400*time.Millisecond {
			t.Errorf("a Wait of 2 s took %v", took)
		}
	})
}

func TestASlowMinorityKeepsNoRedlockCallerFromItsTurn(t *testing.T) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, time.Second} {
		t.Run(fmt.Sprint(roundTrip), func(t *testing.T) {
			sim.RunUntraced(t, func(t *testing.T, w *sim.World) {
				clients, links := threeServers(t, w)
				links[2].SetRoundTrip(roundTrip)
				lock := redlock.New(clients, "order")
				stop := loopOn(t, 20*time.Millisecond, lock, lock, lock)
				time.Sleep(3 * time.Second)
				hold, err := w.Start(lock, keyhold.Wait(time.Second)).Result()
				if err == nil {
					wantErr(t, hold.Unlock(), nil)
				}
				if holds := stop(); err != nil {
					t.Fatalf("three others had %d holds in 4 s, and this call failed with: %v", holds, err)
				}
			})
		})
	}
}

// One of the quick servers stays taken, so the slow one decides the vote.
func TestARedlockWaitsForASlowServerThatItNeeds(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		clients, links := threeServers(t, w)
		w.Start(rlock.New(clients[0], "order")).Hold()
		links[2].SetRoundTrip(150 * time.Millisecond)
		wantErr(t, w.Start(redlock.New(clients, "order"), keyhold.Wait(2*time.Second)).Hold().Unlock(), nil)
	})
}

func TestAContendedRedlockKeepsItsSpeedWithASlowMinority(t *testing.T) {
	holdsWith := func(slow time.Duration) (holds int) {
		sim.RunUntraced(t, func(t *testing.T, w *sim.World) {
			clients := make([][]*keyhold.Client, 4)
			for n := range 3 {
				node := w.NewService(fmt.Sprintf("node%d-", n+1), sim.Config{})
				for p := range clients {
					c, link := warmClient(t, node, fmt.Sprintf("p%d-%d", p, n+1))
					if link.SetRoundTrip(time.Duration(2+(p+n)%2*2) * time.Millisecond); n == 2 {
						link.SetRoundTrip(slow)
					}
					clients[p] = append(clients[p], c)
				}
			}
			var locks []keyhold.Locker
			for _, own := range clients {
				locks = append(locks, redlock.New(own, "order"), redlock.New(own, "order"))
			}
			stop := loopOn(t, 10*time.Millisecond, locks...)
			time.Sleep(5 * time.Second)
			holds = stop()
		})
		return holds
	}
	well, slow := holdsWith(3*time.Millisecond), holdsWith(150*time.Millisecond)
	if t.Logf("%d holds, and %d with one slow server", well, slow); slow < well*6/10 {
		t.Error("that is too few")
	}
}
