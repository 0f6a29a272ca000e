package testenv_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func primaryFor(t *testing.T, d testenv.Deployment, key string) *testenv.Server {
	t.Helper()
	primary, err := d.PrimaryFor(t.Context(), key)
	check(t, err)
	return primary
}

// setAcked writes key on a primary and returns how many replicas acknowledged it.
func setAcked(t *testing.T, primary *testenv.Server, key, value string, want int, timeout time.Duration) int {
	t.Helper()
	conn := primary.Admin().Conn()
	defer conn.Close()
	check(t, conn.Set(t.Context(), key, value, 0).Err())
	acks, err := conn.Wait(t.Context(), want, timeout).Result()
	check(t, err)
	return int(acks)
}

// losesNoWrite keeps writing in the slot of "k" for as long as change runs.
func losesNoWrite(t *testing.T, rdb redis.UniversalClient, change func() error) {
	t.Helper()
	ctx := t.Context()
	check(t, rdb.Del(ctx, "{k}writes").Err())
	done := make(chan error, 1)
	go func() { done <- change() }()
	var confirmed []any
	for i := 0; len(done) == 0; i++ {
		if rdb.SAdd(ctx, "{k}writes", i).Err() == nil {
			confirmed = append(confirmed, i)
		}
		time.Sleep(2 * time.Millisecond)
	}
	check(t, <-done)
	kept, err := rdb.SMIsMember(ctx, "{k}writes", confirmed...).Result()
	check(t, err)
	if i := slices.Index(kept, false); i >= 0 {
		t.Fatalf("write %d of %d was lost", i, len(kept))
	}
}

func TestOneProxyCoversEveryPrimary(t *testing.T) {
	t.Parallel()
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			d := testenv.Shared(t, topology)
			rdb, proxy := testenv.ProxiedClient(t, d)
			sets := proxy.Count(faultproxy.Named("set"))
			toSentinels := proxy.Count(faultproxy.Named("sentinel"))

			keys := []string{"a", "b", "c"} // one in each third of the slots
			for _, key := range keys {
				check(t, rdb.Set(ctx, key, 1, 0).Err())
			}
			if sets.Fired() != len(keys) || toSentinels.Fired() != 0 {
				t.Fatalf("the proxy saw %d SETs and %d SENTINELs", sets.Fired(), toSentinels.Fired())
			}
			primaries, err := d.Primaries(ctx)
			check(t, err)
			for _, set := range sets.Commands() {
				owner := primaryFor(t, d, set.Args[0])
				if set.Server != owner.Addr() || owner.Admin().Exists(ctx, set.Args[0]).Val() != 1 {
					t.Errorf("%v did not reach its primary %s", set, owner.Addr())
				}
				primaries = slices.DeleteFunc(primaries, func(s *testenv.Server) bool { return s == owner })
			}
			if len(primaries) > 0 {
				t.Errorf("%s got no key", primaries[0].Addr())
			}
		})
	}
}

func TestFailoversKeepDataAndHeal(t *testing.T) {
	t.Parallel()
	for topology, replicas := range map[testenv.Topology]int{testenv.SentinelTopology: 2, testenv.ClusterTopology: 1} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			d := testenv.New(t, topology).(testenv.Redundant)
			direct := testenv.Client(t, d)
			proxied, _ := testenv.ProxiedClient(t, d)

			for _, kind := range []string{"planned", "crash", "planned after a crash"} {
				old := primaryFor(t, d, "k")
				if acks := setAcked(t, old, "k", kind, replicas, 4*time.Second); acks != replicas {
					t.Fatalf("before %s: %d acks, want %d", kind, acks, replicas)
				}
				start := time.Now()
				if kind == "crash" {
					check(t, d.CrashFailover(ctx, "k"))
				} else {
					losesNoWrite(t, direct, func() error { return d.Failover(ctx, "k") })
					if err := old.Admin().Set(ctx, "k", "stale", 0).Err(); err == nil {
						t.Fatalf("after %s: the old primary takes writes", kind)
					}
				}
				took := time.Since(start)
				if primaryFor(t, d, "k") == old {
					t.Fatalf("after %s: the primary is the same", kind)
				}
				eventually(t, "the direct client reads the key", func() bool { return direct.Get(ctx, "k").Val() == kind })
				eventually(t, "the proxied client reads the key", func() bool {
					if cluster, ok := proxied.(*redis.ClusterClient); ok {
						cluster.ReloadState(ctx)
					}
					return proxied.Get(ctx, "k").Val() == kind
				})
				check(t, d.Heal(ctx))
				t.Logf("%s: failed over in %v, healed by %v", kind, took, time.Since(start))
			}
		})
	}
}

func TestForcedFailoverLeavesTwoPrimariesUntilHealed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	d := testenv.NewSentinel(t)
	old := primaryFor(t, d, "")
	check(t, d.ForceFailover(ctx))
	check(t, old.Admin().Set(ctx, "doomed", 1, 0).Err())
	check(t, d.Heal(ctx))
	for _, s := range d.Servers() {
		if err := s.Admin().Get(ctx, "doomed").Err(); !errors.Is(err, redis.Nil) {
			t.Errorf("GET on %s: %v, want the write to be lost", s.Addr(), err)
		}
	}
}

func TestSlotMigratesStepByStep(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testenv.NewCluster(t)
	rdb := testenv.Client(t, c)
	check(t, rdb.MSet(ctx, "{k}1", "one", "{k}2", "two").Err())

	m, err := c.BeginMigration(ctx, "k")
	check(t, err)
	check(t, m.MoveKeys(ctx, "{k}1"))
	if _, ask := redis.IsAskError(m.From.Admin().Get(ctx, "{k}1").Err()); !ask {
		t.Error("the old owner does not answer ASK for the moved key")
	}
	if got := m.From.Admin().Get(ctx, "{k}2").Val(); got != "two" {
		t.Errorf("the key not yet moved is %q", got)
	}
	check(t, m.Finish(ctx))
	if primaryFor(t, c, "k") != m.To || m.To.Admin().Exists(ctx, "{k}1", "{k}2").Val() != 2 {
		t.Error("the new owner lacks the slot or its keys")
	}

	check(t, c.MigrateSlot(ctx, "k"))
	if primaryFor(t, c, "k") == m.To || rdb.Get(ctx, "{k}2").Val() != "two" {
		t.Error("a whole migration did not move the slot with its keys")
	}
}

func TestOneNodeClusterRefusesKeysOfTwoSlots(t *testing.T) {
	t.Parallel()
	rdb := testenv.Client(t, testenv.NewOneNodeCluster(t)).(*redis.Client)
	check(t, rdb.Set(t.Context(), "a", 1, 0).Err())
	if err := rdb.MGet(t.Context(), "a", "b").Err(); err == nil || !strings.HasPrefix(err.Error(), "CROSSSLOT") {
		t.Fatalf("got %v, want CROSSSLOT", err)
	}
}

func TestReplicationFreezesAndHeals(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	r := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 2, Proxied: true})
	r.Links[0].BlackHole()
	if acks := setAcked(t, r.Primary, "k", "v", 2, 200*time.Millisecond); acks == 2 {
		t.Fatal("a frozen replica acknowledged")
	}
	eventually(t, "the other replica has the key", func() bool { return r.Replicas[1].Admin().Get(ctx, "k").Val() == "v" })
	check(t, r.Replicas[0].Promote(ctx))
	if err := r.Replicas[0].Admin().Get(ctx, "k").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("GET on the frozen replica: %v", err)
	}

	check(t, r.Replicas[1].Restart(ctx))
	if n := r.Replicas[1].Admin().DBSize(ctx).Val(); n != 0 {
		t.Fatalf("a restarted replica has %d keys", n)
	}
	check(t, r.Heal(ctx))
	for _, replica := range r.Replicas {
		if got := replica.Admin().Get(ctx, "k").Val(); got != "v" {
			t.Errorf("after Heal %s has %q", replica.Addr(), got)
		}
	}
}
