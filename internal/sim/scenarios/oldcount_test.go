package scenarios

import (
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// The replica comes online after the client has counted none, so the first call has no WAIT.
func TestACancelledCallDoesNotBlameReplicasThatWereMiscounted(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		c := newClient(p.Service, "a")
		wantErr(t, w.Start(rlock.New(c, "warm-up")).Hold().Unlock(), nil)
		p.replica.Restart(0)
		outdateCount()

		attempt := w.Start(rlock.New(c, "order"))
		time.Sleep(time.Millisecond)
		attempt.Cancel()
		if _, err := attempt.Result(); errors.Is(err, keyhold.ErrUnavailable) {
			t.Errorf("with a healthy replica, the call failed with: %v", err)
		}
	})
}

// The Wait ends between the poll that had no WAIT and the one that follows it.
func TestAWaitThatEndsDoesNotBlameReplicasThatWereMiscounted(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		rival := w.Start(rlock.New(newClient(p.Service, "rival"), "order")).Hold()
		c, link := p.NewClient("a")
		attempt := w.Start(rlock.New(c, "order"), keyhold.Lease(time.Minute), keyhold.Wait(500*time.Millisecond))
		w.Until("the waiter listens", link.Subscribed)
		time.Sleep(10 * time.Millisecond)
		first := link.Once(sim.Verb("poll"), sim.HoldReply())
		p.replica.Restart(0)
		time.Sleep(10 * time.Millisecond)
		wantErr(t, rival.Unlock(), nil)
		first.Await()
		second := link.On(sim.Verb("poll"), sim.HoldRequest())
		first.Release()

		wantFailure(t, attempt, keyhold.ErrBusy)
		second.Release()
	})
}
