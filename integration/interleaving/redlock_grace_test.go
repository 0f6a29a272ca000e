package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// The second server is late once, and prompt from then on. That is no reason to
// wait for the third, which is silent.
func TestRedlockForgetsOneLateReply(t *testing.T) {
	t.Parallel()
	clients, proxies := threeServers(t)
	proxies[2].BlackHole()
	defer proxies[2].Heal()
	rig.AtBest(t, "the time from the release to the grant", 200*time.Millisecond, func() time.Duration {
		name := rig.Name()
		rival := rig.Lock(t.Context(), t, rlock.New(clients[0], name))
		proxies[1].Once(rig.Verb(name, "try"), faultproxy.DelayReply(150*time.Millisecond))
		refused := rig.Executed(proxies[0], rig.Verb(name, "try"))
		outcome := rig.Go(t.Context(), redlock.New(clients, name))
		rig.Fired(t, refused, 4)

		released := time.Now()
		rig.Is(t, rival.Unlock(), nil)
		o := rig.Granted(t, outcome)
		rig.Is(t, o.Hold.Unlock(), nil)
		return o.At.Sub(released)
	})
}
