package interleaving_test

import (
	"slices"
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rwlock"
)

// The hash has moved and the markers have not. Without REPLACE, MIGRATE refuses
// a key that is on both sides, which stops a resharding.
func TestReadInsideAWriteDuringAMigrationCopiesNoMarker(t *testing.T) {
	t.Parallel()
	ctx, cluster, name := t.Context(), testenv.NewCluster(t), rig.Name()
	rw := rwlock.New(rig.Client(t, cluster), name)
	outer := rig.Lock(ctx, t, rw.Write())
	inner := rig.Lock(outer.Context(), t, rw.Read())
	migration, err := cluster.BeginMigration(ctx, name)
	rig.Is(t, err, nil)
	rig.Is(t, migration.MoveKeys(ctx, name), nil)
	rig.Is(t, inner.Unlock(), nil)
	rig.Lock(outer.Context(), t, rw.Read())

	left, err := migration.From.Admin().ClusterGetKeysInSlot(ctx, migration.Slot, 100).Result()
	rig.Is(t, err, nil)
	moved, err := migration.To.Admin().ClusterGetKeysInSlot(ctx, migration.Slot, 100).Result()
	rig.Is(t, err, nil)
	for _, key := range moved {
		if slices.Contains(left, key) {
			t.Fatalf("%s is on both nodes", key)
		}
	}
}
