package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The attempt that finds a member gone is thrown away, and no caller ever held it.
func TestDiscardedAttemptKeepsNothingForMinHold(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	first, last := name+":a", name+":b"
	busy := rlock.New(rig.Client(t, d), last)
	rival := rig.Lock(t.Context(), t, busy)
	c := rig.Client(t, d)
	outcome := rig.Go(t.Context(), multilock.New(rlock.New(c, first), rlock.New(c, last)), keyhold.MinHold(time.Hour))
	queued(t, busy.Inspect, 1)

	rig.Is(t, testenv.Client(t, d).Del(t.Context(), first).Err(), nil)
	rig.Is(t, rival.Unlock(), nil)
	rig.Is(t, rig.Receive(t, "the multi-lock", outcome).Err, nil)
}

func TestOutageWhileMembersAreRechecked(t *testing.T) {
	t.Parallel()
	c, proxy := warm(t, server(t))
	name := rig.Name()
	outage := proxy.Next(8, verb("renew"), loading)
	h := rig.Lock(t.Context(), t, multilock.New(rlock.New(c, name+":a"), rlock.New(c, name+":b")), keyhold.Lease(time.Minute))
	if outage.Fired() == 0 {
		t.Fatal("the members were not rechecked")
	}
	rig.Is(t, h.Unlock(), nil)
}
