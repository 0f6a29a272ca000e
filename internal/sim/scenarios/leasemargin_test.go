package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
)

// The holder stops relying on a lease 1% early. The next holder must not come then.
func TestALeaseThatRunsOutKeepsTheLockTakenToItsEnd(t *testing.T) {
	forKinds(t, kinds, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		const lease = 10 * time.Minute
		w.Start(k.new(newClient(redis, "a"), "order"), keyhold.Lease(lease)).Hold()

		time.Sleep(lease - time.Second)
		if taken(redis, "order") == 0 {
			t.Fatal("the lock is free a second before the end of its lease")
		}
	})
}
