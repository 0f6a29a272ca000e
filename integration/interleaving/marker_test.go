package interleaving_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rwlock"
)

// In a cluster a renewal cannot create a marker, so a call with every key
// follows it. A copy of that call lands after the release.
func TestLateMarkerRepairLeavesNothing(t *testing.T) {
	t.Parallel()
	ctx, cluster, name := t.Context(), testenv.Shared(t, testenv.ClusterTopology), rig.Name()
	rdb := testenv.Client(t, cluster)
	c, proxy := rig.Proxied(t, cluster, keyhold.WithTTL(6*time.Second))
	repair := proxy.Once(verb("renew").And(faultproxy.Script(":rwqueue:")), faultproxy.DuplicateLater())
	h := rig.Lock(ctx, t, rwlock.New(c, name).Read())
	marker := fmt.Sprintf("{%s}:%s:rwlock_timeout:1", name, h.Owner())
	rig.Is(t, rdb.Del(ctx, marker).Err(), nil)
	fired(t, repair)
	rig.Eventually(t, "the marker is back", func() bool { return rdb.PTTL(ctx, marker).Val() > 0 })

	rig.Is(t, h.Unlock(), nil)
	rig.Deliver(t, repair)
	left, err := rdb.Exists(ctx, name, marker).Result()
	rig.Is(t, err, nil)
	if left != 0 {
		t.Fatalf("the late repair left %d keys", left)
	}
}
