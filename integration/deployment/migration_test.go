package deployment_test

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/rlock"
)

// A move is a hold and a waiter of every kind, in a slot that is about to migrate.
type move struct {
	contests []*contest
	renewed  *renewals
	proxy    *faultproxy.Proxy // the rival's
}

func prepareMove(t *testing.T, d *testenv.Cluster, tag string) move {
	renewed, counting := countRenewals()
	holder := rig.Client(t, d, keyhold.WithTTL(shortTTL), counting)
	// The waiters' TTL is how long they ride out the migration.
	rival, proxy := rig.Proxied(t, d, keyhold.WithTTL(5*time.Minute))
	m := move{renewed: renewed, proxy: proxy}
	for _, kind := range rig.Kinds {
		c := take(t, kind, tag+kind.Name, holder, rival)
		c.queue(t)
		m.contests = append(m.contests, c)
	}
	return m
}

// linger stays at the present step for longer than the lease.
func (m move) linger(t *testing.T) {
	t.Helper()
	m.renewed.await(t, pastLease, m.contests...)
	for _, c := range m.contests {
		c.reenter(t)
	}
}

// split moves either the locks' own keys, or all the others.
func (m move) split(t *testing.T, migration *testenv.Migration, locks bool) {
	all, err := migration.From.Admin().ClusterGetKeysInSlot(t.Context(), migration.Slot, 100).Result()
	must(t, err)
	must(t, migration.MoveKeys(t.Context(), slices.DeleteFunc(all, func(key string) bool {
		return locks != slices.ContainsFunc(m.contests, func(c *contest) bool { return key == c.name || key == c.name+":second" })
	})...))
}

func TestSlotMigration(t *testing.T) {
	t.Parallel()
	d := testenv.NewCluster(t)
	var turn sync.Mutex // nodes that take over slots at the same moment dispute them
	finish := func(t *testing.T, migration *testenv.Migration) {
		turn.Lock()
		defer turn.Unlock()
		must(t, migration.Finish(t.Context()))
	}
	paused := func(locksFirst bool) func(*testing.T, move, *testenv.Migration) {
		return func(t *testing.T, m move, migration *testenv.Migration) {
			m.linger(t)
			m.split(t, migration, locksFirst)
			m.linger(t)
			must(t, migration.MoveKeys(t.Context()))
			m.linger(t)
			finish(t, migration)
			m.renewed.await(t, 1, m.contests...)
			handOverByMessage(t, m.proxy, m.contests)
		}
	}
	unlocking := func(locksFirst bool) func(*testing.T, move, *testenv.Migration) {
		return func(t *testing.T, m move, migration *testenv.Migration) {
			m.split(t, migration, locksFirst)
			for _, c := range m.contests {
				must(t, c.hold.Unlock())
			}
			finish(t, migration)
			for _, c := range m.contests {
				c.succeed(t)
			}
		}
	}
	subtests := map[string]func(*testing.T){}
	for name, scenario := range map[string]func(*testing.T, move, *testenv.Migration){
		"whole": func(t *testing.T, m move, migration *testenv.Migration) {
			finish(t, migration)
			m.linger(t)
			handOverByMessage(t, m.proxy, m.contests)
		},
		"paused-locks-first": paused(true),
		"paused-locks-last":  paused(false),
		"unlock-locks-first": unlocking(true),
		"unlock-locks-last":  unlocking(false),
	} {
		subtests[name] = func(t *testing.T) {
			tag := "{" + name + "}"
			m := prepareMove(t, d, tag)
			migration, err := d.BeginMigration(t.Context(), tag)
			must(t, err)
			scenario(t, m, migration)
			for _, c := range m.contests {
				c.free(t)
			}
		}
	}
	together(t, subtests)
}

func TestAcquireWaitsOutAMigration(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.NewCluster(t)
	c, proxy := rig.Proxied(t, d)
	migration, err := d.BeginMigration(ctx, oneShard)
	must(t, err)
	var waiters []<-chan rig.Outcome
	for _, kind := range rig.Kinds {
		name := oneShard + kind.Name
		_, err := kind.New(c, name).TryLock(ctx)
		unavailable(t, err, "TRYAGAIN")
		attempts := proxy.Count(faultproxy.Script("join", name))
		waiters = append(waiters, rig.Go(ctx, kind.New(c, name)))
		if kind.Name != "redlock" && kind.Name != "multilock" { // they only ever try a free lock
			rig.Eventually(t, "Lock tries again", func() bool { return attempts.Fired() > 4 })
		}
	}
	must(t, migration.Finish(ctx))
	for _, waiter := range waiters {
		must(t, rig.Receive(t, "the lock", waiter).Err)
	}
}

// A cluster client knows only the nodes that own a slot, and a new one owns none
// until its first has arrived.
func TestMigrationToANewNode(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.NewCluster(t)
	from, err := d.PrimaryFor(ctx, oneShard)
	must(t, err)
	primaries, err := d.Primaries(ctx)
	must(t, err)
	renewed, counting := countRenewals()
	login := user(t, d, addedFor(t, "A cluster")...)
	holder, rival := as(t, d, login, keyhold.WithTTL(shortTTL), counting), as(t, d, login)
	var contests []*contest
	for _, kind := range rig.Kinds {
		contests = append(contests, take(t, kind, oneShard+kind.Name, holder, rival))
	}

	to := testenv.NewServer(t, "--cluster-enabled", "yes")
	var options redis.UniversalOptions
	login(&options)
	must(t, to.Admin().ACLSetUser(ctx, options.Username, append(minimalACL(t), addedFor(t, "A cluster")...)...).Err())
	host, port, err := net.SplitHostPort(to.Addr())
	must(t, err)
	fromID, toID, slot := from.Admin().ClusterMyID(ctx).Val(), to.Admin().ClusterMyID(ctx).Val(), int(keys.Slot(oneShard))
	rig.Eventually(t, "every node knows the new one", func() bool {
		strangers := slices.DeleteFunc(d.Servers(), func(node *testenv.Server) bool {
			return strings.Contains(node.Admin().ClusterNodes(ctx).Val(), toID)
		})
		for _, node := range strangers {
			must(t, node.Admin().ClusterMeet(ctx, host, port).Err())
		}
		return len(strangers) == 0
	})
	rig.Eventually(t, "the new node serves", func() bool {
		return strings.Contains(to.Admin().ClusterInfo(ctx).Val(), "cluster_state:ok")
	})
	must(t, to.Admin().Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err())
	must(t, from.Admin().Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())
	migrate := []any{"migrate", host, port, "", 0, rig.Patience.Milliseconds(), "keys"}
	for _, key := range from.Admin().ClusterGetKeysInSlot(ctx, slot, 100).Val() {
		migrate = append(migrate, key)
	}
	must(t, from.Admin().Do(ctx, migrate...).Err())
	renewed.await(t, pastLease, contests...)

	for _, node := range append([]*testenv.Server{to}, primaries...) {
		rig.Eventually(t, "the slot is handed over", func() bool {
			return node.Admin().Do(ctx, "cluster", "setslot", slot, "node", toID).Err() == nil
		})
	}
	renewed.await(t, 1, contests...)
	for _, c := range contests {
		c.queue(t)
		c.handOver(t)
	}
}

func TestNamesWithBraces(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.ClusterTopology)
	eachKind(t, func(t *testing.T, kind rig.Kind) {
		prefix := keyhold.WithPrefix(rig.Name())
		holder, rival := rig.Client(t, d, prefix), rig.Client(t, d, prefix)
		var contests []*contest
		for _, name := range []string{"a", "{a}", "x{a}y", "{}", "}a{", "{{a}}", "a{", "a}", "{}{a}", "\x00\xff \r\n"} {
			contests = append(contests, take(t, kind, name, holder, rival)) // so no two share a lock
		}
		for _, c := range contests {
			c.reenter(t)
			c.excludes(t)
			c.queue(t)
			c.handOver(t)
			c.free(t)
		}
	})
}

func TestWaitersOnEveryShardAreWokenByMessage(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.NewCluster(t)
	holder := rig.Client(t, d)
	rival, proxy := rig.Proxied(t, d)
	names, holds := lockMany(t, 20, func(name string) keyhold.Locker { return rlock.New(holder, name) })
	var contests []*contest
	for i, name := range names {
		contests = append(contests, &contest{kind: rig.Kinds[0], name: name, holder: holder, rival: rival, hold: holds[i]})
		contests[i].queue(t)
	}
	rig.Eventually(t, "the subscription is cut", func() bool { return proxy.CutSubscribers() > 0 })
	must(t, d.MigrateSlot(ctx, names[0]))
	awaitHearing(t, d, names[0], rival, proxy)
	handOverByMessage(t, proxy, contests)
}
