package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The first waiter's lease is shorter than a round trip, so it can never win.
// That is no outage for the waiter behind it.
func TestRedlockWaiterBehindOneWhoseLeaseIsTooShort(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	rival := rig.Lock(t.Context(), t, rlock.New(rig.Client(t, d), name))
	c, proxy := warm(t, d, keyhold.WithTTL(3*time.Second))
	proxy.SetDelay(10 * time.Millisecond)
	l := redlock.New([]*keyhold.Client{c}, name)
	hasty, patient := rig.Executed(proxy, verb("try 10")), rig.Executed(proxy, verb("try 3000"))
	rig.Go(t.Context(), l, keyhold.Lease(10*time.Millisecond))
	rig.Fired(t, hasty, 2)
	outcome := rig.Go(t.Context(), l)
	rig.Fired(t, patient, 1)

	rig.Is(t, rival.Unlock(), nil)
	rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
}
