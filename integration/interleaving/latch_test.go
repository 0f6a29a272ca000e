package interleaving_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/latch"
)

// A setter that has lost the race changes nothing. Under ReadOnly, a primary that
// has just been demoted must still refuse its script, so that the client moves on.
func TestLatchSetterThatLosesDuringAFailover(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	cluster := testenv.NewCluster(t)
	rdb, proxy := testenv.ProxiedClient(t, cluster, func(o *redis.UniversalOptions) { o.ReadOnly = true })
	loser := latch.New(rig.On(t, rdb), name)
	request := proxy.Once(rig.Verb(name, "set"), faultproxy.HoldRequest())
	outcome := make(chan error, 1)
	go func() {
		_, err := loser.TrySetCount(ctx, 1, time.Minute)
		outcome <- err
	}()
	fired(t, request)
	_, err := latch.New(rig.Client(t, cluster), name).TrySetCount(ctx, 1, time.Minute)
	rig.Is(t, err, nil)

	old, err := cluster.PrimaryFor(ctx, name)
	rig.Is(t, err, nil)
	failedOver := make(chan error, 1)
	go func() { failedOver <- cluster.Failover(ctx, name) }()
	rig.Eventually(t, "the primary has been demoted", func() bool {
		info, err := old.Info(ctx, "replication")
		return err == nil && info["role"] == "slave"
	})
	request.Release()
	rig.Is(t, rig.Receive(t, "the failover", failedOver), nil)
	rig.Is(t, rig.Receive(t, "the setter", outcome), nil)
}
