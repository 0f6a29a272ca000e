package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
)

// The second waiter's polls need no replica, so they succeed all through the outage.
func TestAGrantThatNoReplicaConfirmsFailsAfterATTLWithAWaiterBehindIt(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		const ttl = 3 * time.Second
		c, _ := warmClient(t, p.Service, "a", keyhold.WithTTL(ttl))
		p.replica.Lag()
		first := w.Start(fairlock.New(c, "order"))
		time.Sleep(100 * time.Millisecond)
		w.Start(fairlock.New(c, "order"))

		if time.Sleep(5 * ttl); !first.Returned() {
			t.Fatalf("Lock is still trying after %v, with a TTL of %v", 5*ttl, ttl)
		}
		wantFailure(t, first, keyhold.ErrUnavailable)
	})
}

func TestAWaitThatEndsWhileNoReplicaConfirmsItsGrantIsNotBusy(t *testing.T) {
	for wait := 2 * time.Second; wait < 3*time.Second; wait += 250 * time.Millisecond {
		t.Run(wait.String(), func(t *testing.T) {
			pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
				c, _ := warmClient(t, p.Service, "a")
				p.replica.Lag()
				first := w.Start(fairlock.New(c, "order"), keyhold.Wait(wait))
				time.Sleep(100 * time.Millisecond)
				w.Start(fairlock.New(c, "order"))

				wantFailure(t, first, keyhold.ErrUnavailable)
			})
		})
	}
}
