package scenarios

import (
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The attempt that finds a member gone is thrown away, and its release is slow.
// Nobody else has any of the locks.
func TestMultiLockIsNotRefusedByItsOwnDiscardedAttempt(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		recheck := link.On(sim.Verb("renew"), sim.HoldRequest())
		link.On(sim.Verb("release"), sim.DelayRequest(time.Second))
		attempt := w.Start(multilock.New(rlock.New(c, "a"), rlock.New(c, "b")), keyhold.Lease(time.Minute), keyhold.Wait(500*time.Millisecond))
		recheck.Await()
		redis.Primary().Do("del", "a")
		recheck.Release()

		wantFailure(t, attempt, keyhold.ErrUnavailable)
	})
}

// A replica comes online during an outage. So the first call after it has no WAIT
// and must be sent again, which is no fault of Redis's.
func TestCallAfterAnOutageSurvivesAnOldCountOfReplicas(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		rival := w.Start(rlock.New(newClient(p.Service, "rival"), "order")).Hold()
		c, link := p.NewClient("a")
		lock := rlock.New(c, "order")
		first := w.Start(lock)
		w.Until("the waiter listens", link.Subscribed)
		outage, blind := link.On(sim.Verb("poll"), loading), link.On(sim.Named("info"), loading)
		p.replica.Restart(0)
		wantErr(t, rival.Unlock(), nil)
		time.Sleep(time.Second)
		outage.Release()
		blind.Release()
		time.Sleep(time.Millisecond) // a failure that is still on its way would be a true answer

		wantFailure(t, w.Start(lock, keyhold.Wait(time.Millisecond)), keyhold.ErrBusy)
		wantErr(t, first.Hold().Unlock(), nil)
	})
}

// The holder keeps the lock's state alive in its client. The only waiter leaves
// during an outage, so nobody sees that end.
func TestAnOutageEndsWithItsLastWaiter(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		lock := rlock.New(c, "order")
		w.Start(lock).Hold()
		outage := link.On(sim.Verb("renew"), loading)
		first := w.Start(lock)
		outage.Await()
		time.Sleep(100 * time.Millisecond)
		first.Cancel()
		wantFailure(t, first, keyhold.ErrUnavailable)
		outage.Release()
		time.Sleep(100 * time.Millisecond)

		second := w.Start(lock)
		second.Cancel()
		if _, err := second.Result(); errors.Is(err, keyhold.ErrUnavailable) {
			t.Errorf("a call that began after the outage failed with: %v", err)
		}
	})
}
