package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// The calls leave in two groups, so one slow start times out twice. It ends
// once each has been sent again.
func TestTwoFirstCallsEachGetASecondChance(t *testing.T) {
	t.Parallel()
	c, proxy := rig.Proxied(t, server(t), keyhold.WithTTL(4*time.Second))
	slow := proxy.On(faultproxy.Named("hello"), faultproxy.HoldRequest())
	first := rig.Go(t.Context(), rlock.New(c, rig.Name()))
	rig.Fired(t, slow, 1)
	rig.Pending(t, first)
	second := rig.Go(t.Context(), rlock.New(c, rig.Name()))
	rig.Eventually(t, "both calls have timed out", func() bool { return slow.Fired() >= 4 || len(second) > 0 })
	slow.Release()

	rig.Is(t, rig.Granted(t, first).Hold.Unlock(), nil)
	rig.Is(t, rig.Granted(t, second).Hold.Unlock(), nil)
}
