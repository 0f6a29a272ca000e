package interleaving_test

import (
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// The calls leave in three groups, so one cut fails three times.
func TestThreeFirstCallsSurviveOneCut(t *testing.T) {
	t.Parallel()
	c, proxy := rig.Proxied(t, server(t))
	slow := proxy.On(faultproxy.Named("info"), faultproxy.HoldReply())
	outcomes := make([]<-chan rig.Outcome, 3)
	for i := range outcomes {
		outcomes[i] = rig.Go(t.Context(), rlock.New(c, rig.Name()))
		rig.Eventually(t, "the call has a connection", func() bool { return proxy.Conns() > i })
	}
	rig.Fired(t, slow, 2*len(outcomes))
	slow.Remove()
	proxy.Cut()

	for _, outcome := range outcomes {
		rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
	}
}
