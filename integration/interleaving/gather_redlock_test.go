package interleaving_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
)

// A redlock that fails waits a moment for its undoing, all of it if a server is
// silent. The members that have not been asked for yet have nothing to undo.
func TestCancelledMultiLockAsksForNoMoreRedlocks(t *testing.T) {
	t.Parallel()
	clients, proxies := threeServers(t)
	proxies[2].BlackHole()
	defer proxies[2].Heal()
	name, members := rig.Name(), make([]keyhold.Locker, 200)
	for i := range members {
		members[i] = redlock.New(clients, name+":"+strconv.Itoa(i))
	}
	first, asked := proxies[0].Once(verb("try"), faultproxy.HoldReply()), proxies[1].Count(verb("try"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	outcome := rig.Go(ctx, multilock.New(members...))
	fired(t, first)

	cancelled := time.Now()
	cancel()
	o := rig.Receive(t, "the cancelled call", outcome)
	rig.Is(t, o.Err, context.Canceled)
	if asked.Fired() > 1 {
		t.Fatalf("the call made %d requests to one server, and returned %v after it was cancelled", asked.Fired(), o.At.Sub(cancelled))
	}
}
