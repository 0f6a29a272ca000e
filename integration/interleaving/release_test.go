package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestReleaseKeepsTryingForTheWholeLease(t *testing.T) {
	t.Parallel()
	const outageLength = 4 * time.Second // longer than the TTL, and than a place in a queue
	d := server(t)
	c, proxy := rig.Proxied(t, d, keyhold.WithTTL(2*time.Second))
	outage := proxy.On(verb("release"), loading)
	names := make([]string, len(rig.Kinds))
	for i, kind := range rig.Kinds {
		names[i] = rig.Name()
		unlocking(rig.Lock(t.Context(), t, kind.New(c, names[i]), keyhold.Lease(time.Hour)))
	}
	fired(t, outage)
	time.Sleep(outageLength)
	outage.Remove()

	rdb := testenv.Client(t, d)
	for i, kind := range rig.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			rig.Eventually(t, "the lock is free", func() bool {
				keys, err := rdb.Exists(t.Context(), names[i]).Result()
				return err == nil && keys == 0
			})
		})
	}
}
