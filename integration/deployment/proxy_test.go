package deployment_test

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// rewrite is a go-redis hook that sees a command as a pipeline of one.
type rewrite func(cmds []redis.Cmder, next func([]redis.Cmder) error) error

func (rewrite) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r rewrite) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return r([]redis.Cmder{cmd}, func([]redis.Cmder) error { return next(ctx, cmd) })
	}
}

func (r rewrite) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return r(cmds, func(cmds []redis.Cmder) error { return next(ctx, cmds) })
	}
}

func isScript(cmd redis.Cmder) bool { return cmd.Name() == "eval" || cmd.Name() == "evalsha" }

// A shardingProxy calls itself standalone, but sends each script to the shard
// of its first key, whatever other keys it has.
type shardingProxy struct {
	shards []*testenv.Server
	hash   func(key string) int
	active atomic.Int32 // shards in use
}

func newShardingProxy(t *testing.T, hash func(string) int, active int32) *shardingProxy {
	p := &shardingProxy{shards: testenv.NewServers(t, 2), hash: hash}
	p.active.Store(active)
	return p
}

func (p *shardingProxy) shardOf(key string) *redis.Client {
	return p.shards[p.hash(key)%int(p.active.Load())].Admin()
}

func (p *shardingProxy) client(t *testing.T, opts ...keyhold.ClientOption) *keyhold.Client {
	rdb := testenv.Client(t, p.shards[0])
	rdb.AddHook(rewrite(func(cmds []redis.Cmder, _ func([]redis.Cmder) error) error {
		pipes := map[*redis.Client]redis.Pipeliner{}
		for _, cmd := range cmds {
			shard := p.shards[0].Admin()
			if isScript(cmd) {
				shard = p.shardOf(cmd.Args()[3].(string))
			}
			if pipes[shard] == nil {
				pipes[shard] = shard.Pipeline()
			}
			_ = pipes[shard].Process(context.Background(), cmd) // only queues it
		}
		var first error
		for _, pipe := range pipes {
			_, err := pipe.Exec(context.Background())
			first = cmp.Or(first, err)
		}
		return first
	}))
	return rig.On(t, rdb, opts...)
}

func bySlot(key string) int { return int(keys.Slot(key)) }

func byWholeKey(key string) int {
	h := fnv.New32a()
	_, _ = h.Write([]byte(key))
	return int(h.Sum32() >> 8)
}

// lockMany takes n locks at once, so that their calls travel in groups.
func lockMany(t *testing.T, n int, build func(name string) keyhold.Locker) (names []string, holds []*keyhold.Hold) {
	t.Helper()
	stem := rig.Name()
	var outcomes []<-chan rig.Outcome
	for i := range n {
		names = append(names, stem+":"+strconv.Itoa(i))
		outcomes = append(outcomes, rig.Go(t.Context(), build(names[i])))
	}
	for _, outcome := range outcomes {
		got := rig.Receive(t, "a free lock", outcome)
		must(t, got.Err)
		holds = append(holds, got.Hold)
	}
	return names, holds
}

func TestProxyThatRoutesByFirstKey(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hash   func(string) int
		prefix string
	}{
		"by slot":           {bySlot, ""},
		"ignores hash tags": {byWholeKey, "{app}:"}, // every key has the same slot
	} {
		t.Run(name, func(t *testing.T) {
			proxy := newShardingProxy(t, c.hash, 2)
			holder, rival := proxy.client(t, keyhold.WithPrefix(c.prefix)), proxy.client(t, keyhold.WithPrefix(c.prefix))
			eachKind(t, func(t *testing.T, kind rig.Kind) {
				for range 2 { // the first round starts the probe
					names, holds := lockMany(t, 30, func(name string) keyhold.Locker { return kind.New(holder, name) })
					for i, name := range names {
						(&contest{kind: kind, name: name, rival: rival, hold: holds[i]}).excludes(t)
						must(t, holds[i].Unlock())
					}
				}
				exercise(t, kind, holder, rival)
			})
			reports(t, check(t, holder), keyhold.TopicShards, keyhold.LevelFine, "spreads keys")
		})
	}
}

// scriptsFor returns how many scripts it takes to lock and unlock n names at once.
func scriptsFor(t *testing.T, c *keyhold.Client, n int, servers ...*testenv.Server) int {
	before := calls(t, servers, "evalsha")
	members := make([]keyhold.Locker, n)
	for i := range members {
		members[i] = rlock.New(c, rig.Name())
	}
	must(t, rig.Lock(t.Context(), t, multilock.New(members...)).Unlock())
	return calls(t, servers, "evalsha") - before
}

// calls returns how often the servers have run the commands, or any if none is given.
func calls(t *testing.T, servers []*testenv.Server, commands ...string) (sum int) {
	t.Helper()
	for _, server := range servers {
		stats, err := server.Info(t.Context(), "commandstats")
		must(t, err)
		for name, line := range stats {
			counts := len(commands) == 0
			for _, command := range commands {
				counts = counts || name == "cmdstat_"+command
			}
			var n int
			if _, err := fmt.Sscanf(line, "calls=%d", &n); err == nil && counts {
				sum += n
			}
		}
	}
	return sum
}

func TestGroupingStopsWhenTheEndpointGainsShards(t *testing.T) {
	t.Parallel()
	const n = 100
	proxy := newShardingProxy(t, bySlot, 1)
	c := proxy.client(t, keyhold.WithTTL(shortTTL))
	rig.Eventually(t, "locks share scripts", func() bool { return scriptsFor(t, c, n, proxy.shards...) < n })

	proxy.active.Store(2)
	rig.Eventually(t, "every lock is on its own shard", func() bool {
		names, holds := lockMany(t, n, func(name string) keyhold.Locker { return rlock.New(c, name) })
		defer func() {
			for _, h := range holds {
				_ = h.Unlock() // ErrLost for those that were misplaced before the next probe
			}
		}()
		for _, name := range names {
			if proxy.shardOf(name).Exists(t.Context(), name).Val() == 0 {
				return false
			}
		}
		return true
	})
	if scripts := scriptsFor(t, c, n, proxy.shards...); scripts < 2*n {
		t.Errorf("%d locks and unlocks took only %d scripts", n, scripts)
	}
}

func TestEndpointThatRefusesCrossSlotScripts(t *testing.T) {
	t.Parallel()
	node := testenv.NewOneNodeCluster(t)
	renewed, counting := countRenewals()
	holder, rival := rig.Client(t, node, keyhold.WithTTL(shortTTL), counting), rig.Client(t, node)
	eachKind(t, func(t *testing.T, kind rig.Kind) {
		names, holds := lockMany(t, 50, func(name string) keyhold.Locker { return kind.New(holder, name) })
		contests := make([]*contest, len(names))
		for i := range contests {
			contests[i] = &contest{kind: kind, name: names[i], rival: rival, hold: holds[i]}
		}
		renewed.await(t, pastLease, contests...)
		for _, c := range contests {
			c.excludes(t)
			must(t, c.hold.Unlock())
		}
		exercise(t, kind, holder, rival)
	})
	report := check(t, holder)
	allFine(t, report)
	reports(t, report, keyhold.TopicShards, keyhold.LevelFine, "spreads keys")
}
