package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rwlock"
)

// Between the two steps the migration ends, and another reader's release fits
// the hash's expiry to the lease that is yet to be renewed.
func TestReadRenewalInTwoStepsSurvivesARelease(t *testing.T) {
	t.Parallel()
	ctx, cluster, name := t.Context(), testenv.NewCluster(t), rig.Name()
	rdb := testenv.Client(t, cluster)
	c, proxy := rig.Proxied(t, cluster, keyhold.WithTTL(9*time.Second))
	other := rig.Lock(ctx, t, rwlock.New(rig.Client(t, cluster), name).Read())
	second := proxy.Once(verb("apart"), faultproxy.HoldRequest())
	h := rig.Lock(ctx, t, rwlock.New(c, name).Read())
	migration, err := cluster.BeginMigration(ctx, name)
	rig.Is(t, err, nil)
	rig.Is(t, migration.MoveKeys(ctx, name), nil)
	fired(t, second)
	before := h.ValidUntil()

	rig.Is(t, migration.Finish(ctx), nil)
	rig.Is(t, other.Unlock(), nil)
	second.Release()
	rig.Eventually(t, "the hold is renewed", func() bool { return h.ValidUntil().After(before) })

	until := h.ValidUntil()
	left, err := rdb.PTTL(ctx, name).Result()
	rig.Is(t, err, nil)
	if beyond := time.Until(until) - left; beyond > 0 {
		t.Fatalf("the hold is valid for %v after Redis lets a writer in", beyond)
	}
}
