package deployment_test

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// handOverByMessage is handOver that also shows that the rival's subscription works.
func handOverByMessage(t *testing.T, proxy *faultproxy.Proxy, contests []*contest) {
	t.Helper()
	for _, c := range contests {
		c.awaitPlace(t)
		if c.kind.Name == "redlock" {
			c.handOver(t) // it polls in a cluster
			continue
		}
		message := proxy.On(faultproxy.Mentions("grant "), faultproxy.HoldMessage())
		c.undisturbed(t)
		must(t, c.hold.Unlock())
		rig.Eventually(t, "the grant of the "+c.kind.Name+" is announced", func() bool { return message.Fired() > 0 })
		message.Release()
		c.succeed(t)
	}
}

// awaitHearing returns once what the primary of key publishes reaches c.
func awaitHearing(t *testing.T, d testenv.Deployment, key string, c *keyhold.Client, proxy *faultproxy.Proxy) {
	t.Helper()
	primary, err := d.PrimaryFor(t.Context(), key)
	must(t, err)
	heard := proxy.On(faultproxy.HasArg("anyone there?"), faultproxy.DropMessage())
	rig.Eventually(t, "the subscription has healed", func() bool {
		must(t, primary.Admin().Publish(t.Context(), "keyhold:client:"+c.ID(), "anyone there?").Err())
		return heard.Fired() > 0
	})
}

// oneShard is the hash tag that puts all of a test's locks on one primary.
const oneShard = "{shard}"

// freeze is a failover away from a primary that hangs, and resets no connection.
func freeze(d testenv.Redundant, ctx context.Context, key string) error { //nolint:revive // as the method expressions beside it
	old, err := d.PrimaryFor(ctx, key)
	if err == nil {
		err = old.Pause(ctx)
	}
	for now := old; err == nil && now == old; time.Sleep(50 * time.Millisecond) {
		now, err = d.PrimaryFor(ctx, key)
	}
	return err
}

func TestHoldsAndWaitersSurviveFailover(t *testing.T) {
	t.Parallel()
	subtests := map[string]func(*testing.T){}
	for _, topology := range []testenv.Topology{testenv.SentinelTopology, testenv.ClusterTopology} {
		for how, failover := range map[string]func(testenv.Redundant, context.Context, string) error{
			"planned": testenv.Redundant.Failover, "crash": testenv.Redundant.CrashFailover, "freeze": freeze,
		} {
			subtests[string(topology)+" "+how] = func(t *testing.T) {
				d := testenv.New(t, topology).(testenv.Redundant)
				renewed, counting := countRenewals()
				holder := rig.Client(t, d, counting)
				rival, proxy := rig.Proxied(t, d)
				var contests []*contest
				for _, kind := range rig.Kinds {
					c := take(t, kind, oneShard+rig.Name(), holder, rival)
					c.queue(t)
					contests = append(contests, c)
				}
				ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
				defer cancel()
				must(t, failover(d, ctx, oneShard))

				renewed.await(t, 1, contests...)
				awaitHearing(t, d, oneShard, rival, proxy)
				for _, c := range contests {
					c.reenter(t)
				}
				handOverByMessage(t, proxy, contests)
				for _, c := range contests {
					c.free(t)
				}
			}
		}
	}
	together(t, subtests)
}

// go-redis learns the slots once, and may have done so long before the first lock.
func TestFirstLockAfterAShardHasFailedOver(t *testing.T) {
	t.Parallel()
	d := testenv.NewCluster(t)
	rdb := testenv.Client(t, d)
	must(t, rdb.Exists(t.Context(), oneShard).Err())
	must(t, d.CrashFailover(t.Context(), oneShard))
	mu := rlock.New(rig.On(t, rdb), oneShard)
	rig.Eventually(t, "the client finds the new primary", func() bool {
		_, err := mu.TryLock(t.Context())
		return err == nil
	})
}
