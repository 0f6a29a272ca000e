package deployment_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestCheckCoversEveryPrimary(t *testing.T) {
	t.Parallel()
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			d, prefix := testenv.Shared(t, topology), rig.Name()
			primaries, err := d.Primaries(t.Context())
			must(t, err)
			report := check(t, rig.Client(t, d, keyhold.WithPrefix(prefix)))
			allFine(t, report)
			if want := 1 + 9*len(primaries); len(report.Findings) != want {
				t.Errorf("got %d findings, want %d:\n%v", len(report.Findings), want, report)
			}
			for _, primary := range primaries {
				if topology == testenv.ClusterTopology {
					says(t, report.String(), "scripts "+primary.Addr())
				}
				if left := primary.Admin().Keys(t.Context(), "*"+prefix+"*").Val(); len(left) > 0 {
					t.Errorf("Check left %q", left)
				}
			}
		})
	}
}

func TestCheckFindsOneBadShard(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.ClusterTopology)
	login := user(t, d, addedFor(t, "A cluster")...)
	options := d.Options()
	login(options)
	bad, err := d.PrimaryFor(t.Context(), "any")
	must(t, err)
	must(t, bad.Admin().ACLSetUser(t.Context(), options.Username, "-zadd").Err())
	report := check(t, as(t, d, login))
	if text := report.String(); report.Safe() || strings.Count(text, "unsafe: ") != 1 {
		t.Errorf("want one unsafe finding:\n%s", text)
	}
	says(t, report.String(), "unsafe: scripts "+bad.Addr()+": scripts may not use ZADD")
}

func TestCheckOnEviction(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	for _, c := range []struct {
		policy, limit string
		level         keyhold.Level
	}{
		{"noeviction", "1gb", keyhold.LevelFine},
		{"allkeys-lru", "0", keyhold.LevelWarning},
		{"allkeys-lru", "1gb", keyhold.LevelUnsafe},
		{"volatile-ttl", "1gb", keyhold.LevelUnsafe},
	} {
		must(t, server.Admin().ConfigSet(ctx, "maxmemory-policy", c.policy).Err())
		must(t, server.Admin().ConfigSet(ctx, "maxmemory", c.limit).Err())
		for _, source := range [][]string{{"+info", "-config"}, {"-info", "+config"}} {
			reports(t, check(t, as(t, server, user(t, server, source...))), keyhold.TopicEviction, c.level, c.policy)
		}
	}

	// What the finding warns of does happen, and the holder hears of it.
	h := rig.Lock(ctx, t, rlock.New(rig.Client(t, server, keyhold.WithTTL(shortTTL)), rig.Name()))
	must(t, server.Admin().ConfigSet(ctx, "maxmemory", "1").Err())
	rig.Receive(t, "the evicted hold to end", h.Done())
	rig.Is(t, h.Err(), keyhold.ErrLost)
}

func TestCheckOnNearlyFullServer(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	must(t, server.Admin().SetRange(ctx, "ballast", 16<<20, "x").Err())
	memory, err := server.Info(ctx, "memory")
	must(t, err)
	used, err := strconv.Atoi(memory["used_memory"])
	must(t, err)
	must(t, server.Admin().ConfigSet(ctx, "maxmemory", strconv.Itoa(used+used/20)).Err())
	reports(t, check(t, rig.Client(t, server)), keyhold.TopicMemory, keyhold.LevelWarning, "nearly full")
}

func TestCheckFails(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	t.Run("unreachable", func(t *testing.T) {
		c, proxy := rig.Proxied(t, d)
		proxy.Refuse()
		report, err := c.Check(t.Context())
		unavailable(t, err, "refused", "address")
		if report.Safe() {
			t.Error("the report of a failed check is safe")
		}
	})
	t.Run("cancelled", func(t *testing.T) {
		c, proxy := rig.Proxied(t, d)
		stuck := proxy.On(faultproxy.Named("ping"), faultproxy.HoldRequest())
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_ = stuck.Wait(ctx) // cancelling is right in any case
			cancel()
		}()
		_, err := c.Check(ctx)
		rig.Is(t, err, context.Canceled)
	})
	t.Run("closed", func(t *testing.T) {
		c := rig.Client(t, d)
		must(t, c.Close())
		_, err := c.Check(t.Context())
		rig.Is(t, err, keyhold.ErrClosed)
	})
	t.Run("nil", func(t *testing.T) {
		_, err := (*keyhold.Client)(nil).Check(t.Context())
		rig.Is(t, err, keyhold.ErrInvalid)
	})
}
