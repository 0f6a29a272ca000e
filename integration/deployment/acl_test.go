package deployment_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

var inPrefix = keyhold.WithPrefix("app:")

// shortTTL is the least that a busy machine can be trusted to renew.
const shortTTL = 3 * time.Second

func documented(t *testing.T, pattern string) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/deployment.md")
	must(t, err)
	match := regexp.MustCompile("(?m)^" + pattern).FindSubmatch(page)
	if match == nil {
		t.Fatalf("docs/deployment.md has no line like %q", pattern)
	}
	return strings.Fields(strings.ReplaceAll(string(match[1]), `\|`, "|"))
}

func minimalACL(t *testing.T) []string { return documented(t, "ACL SETUSER app (.*)$") }

func addedFor(t *testing.T, purpose string) []string {
	return documented(t, regexp.QuoteMeta("| "+purpose+" | `")+"(.*)`")
}

// user makes a user with the minimal ACL and then changes, and returns its login.
func user(t *testing.T, d testenv.Deployment, changes ...string) testenv.ClientOption {
	t.Helper()
	name := uuid.NewString()
	for _, server := range d.Servers() {
		must(t, server.Admin().ACLSetUser(t.Context(), name, append(minimalACL(t), changes...)...).Err())
	}
	return func(o *redis.UniversalOptions) { o.Username, o.Password = name, "secret" }
}

func as(t *testing.T, d testenv.Deployment, login testenv.ClientOption, opts ...keyhold.ClientOption) *keyhold.Client {
	return rig.On(t, testenv.Client(t, d, login), append(opts, inPrefix)...)
}

func TestMinimalACLSuffices(t *testing.T) {
	t.Parallel()
	subtests := map[string]func(*testing.T){}
	for _, topology := range testenv.Topologies() {
		subtests[string(topology)] = func(t *testing.T) {
			d := testenv.Shared(t, topology)
			var more []string
			if topology == testenv.ClusterTopology {
				more = addedFor(t, "A cluster")
			}
			login := user(t, d, more...)
			renewed, counting := countRenewals()
			logs, logging := captureLog()
			holder, rival := as(t, d, login, keyhold.WithTTL(shortTTL), counting, logging), as(t, d, login)
			eachKind(t, func(t *testing.T, kind rig.Kind) {
				c := take(t, kind, rig.Name(), holder, rival)
				c.reenter(t)
				c.queue(t)
				renewed.await(t, pastLease, c)
				c.excludes(t)
				c.handOver(t)
				c.free(t)
			})
			rarerCalls(t, holder)
			report := check(t, holder)
			allFine(t, report, keyhold.TopicRedisson)
			reports(t, report, keyhold.TopicRedisson, keyhold.LevelWarning, "read markers", "~{app:*")
			if refused := logs.FilterMessageSnippet("refuses"); refused.Len() > 0 {
				t.Errorf("the log has %v", refused.All())
			}
		}
	}
	together(t, subtests)
}

func rarerCalls(t *testing.T, c *keyhold.Client) {
	ctx := t.Context()
	rw := rwlock.New(c, rig.Name())
	read, err := rw.Downgrade(rig.Lock(ctx, t, rw.Write()))
	must(t, err)
	must(t, read.Unlock())

	sem := semaphore.New(c, rig.Name(), 1)
	must(t, sem.SetPermits(ctx, 2))
	must(t, rig.Lock(ctx, t, sem.Weight(2)).Unlock())
	must(t, sem.ResetPermits(ctx))

	mu := rlock.New(c, rig.Name())
	must(t, rig.Lock(ctx, t, mu, keyhold.MinHold(time.Minute)).Unlock())
	if freed, err := mu.ForceUnlock(ctx); err != nil || !freed {
		t.Errorf("ForceUnlock returned %v, %v", freed, err)
	}
}

// optionalUse matches a command that a script can do without, used so that a refusal is
// caught. Package budget runs those scripts under the minimal ACL.
var optionalUse = regexp.MustCompile(`(?:redis\.pcall|optional|pages\.scan)\('(?:hscan|zscan|unlink)'`)

// scriptCommands returns the commands that the Lua of the given packages needs.
func scriptCommands(t *testing.T, packages ...string) (commands []string) {
	for _, dir := range packages {
		files, err := filepath.Glob("../../" + dir + "/*.lua")
		if err != nil || len(files) == 0 {
			t.Fatalf("found no Lua in %s: %v", dir, err)
		}
		for _, file := range files {
			lua, err := os.ReadFile(file)
			must(t, err)
			lua = optionalUse.ReplaceAll(lua, nil)
			for _, match := range regexp.MustCompile(`(?:call|try|marker|optional|scan)\('(\w+)'`).FindAllSubmatch(lua, -1) {
				commands = append(commands, strings.ToLower(string(match[1])))
			}
		}
	}
	slices.Sort(commands)
	return slices.Compact(commands)
}

func TestMinimalACLHasEveryScriptCommand(t *testing.T) {
	t.Parallel()
	for _, command := range scriptCommands(t, "*", "internal/*") {
		if !slices.Contains(minimalACL(t), "+"+command) {
			t.Errorf("a script uses %s, which docs/deployment.md does not allow", command)
		}
	}
}

func TestCheckNamesEachDeniedCommand(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	commands := scriptCommands(t, "internal/rules")
	for _, command := range append(commands, "eval", "evalsha") {
		report := check(t, as(t, d, user(t, d, "-"+command)))
		switch command { // locks work without these two
		case "publish":
			reports(t, report, keyhold.TopicPubSub, keyhold.LevelWarning, "PUBLISH")
			continue
		case "info":
			reports(t, report, keyhold.TopicReplicaAcks, keyhold.LevelWarning, "refuses INFO", "allow INFO")
			continue
		}
		reports(t, report, keyhold.TopicScripts, keyhold.LevelUnsafe, "docs/deployment.md")
		for _, f := range report.Findings {
			if f.Topic == keyhold.TopicScripts {
				says(t, strings.ToLower(f.Found), command)
			}
		}
	}
}

func TestMissingRightsFailAtOnce(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	for _, changes := range [][]string{{"-evalsha"}, {"-time"}, {"-set"}, {"resetkeys", "~other:*"}} {
		t.Run(changes[0], func(t *testing.T) {
			c := as(t, d, user(t, d, changes...))
			eachKind(t, func(t *testing.T, kind rig.Kind) {
				name := rig.Name()
				failsAtOnce(t, kind.New(c, name), name, "docs/deployment.md")
				if left := d.Servers()[0].Admin().Keys(t.Context(), "*"+name+"*").Val(); len(left) > 0 {
					t.Errorf("the failed call left %q", left)
				}
			})
			reports(t, check(t, c), keyhold.TopicScripts, keyhold.LevelUnsafe, "docs/deployment.md")
		})
	}
}

func TestWaitersPollWithoutChannels(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	subtests := map[string]func(*testing.T){}
	for _, change := range []string{"resetchannels", "-publish", "-subscribe"} {
		subtests[change] = func(t *testing.T) {
			login := user(t, d, change)
			holder, rival := as(t, d, login), as(t, d, login)
			eachKind(t, func(t *testing.T, kind rig.Kind) { exercise(t, kind, holder, rival) })
			report := check(t, rival)
			allFine(t, report, keyhold.TopicPubSub, keyhold.TopicRedisson)
			reports(t, report, keyhold.TopicPubSub, keyhold.LevelWarning, "poll", "app:keyhold:client:*")
		}
	}
	together(t, subtests)
}

func TestRightsForRedisson(t *testing.T) {
	t.Parallel()
	rights := addedFor(t, "Sharing locks with Redisson")
	t.Run("single", func(t *testing.T) {
		d := testenv.Shared(t, testenv.SingleTopology)
		reports(t, check(t, as(t, d, user(t, d, rights[0]))), keyhold.TopicRedisson, keyhold.LevelWarning, "channels")

		c, name := as(t, d, user(t, d, rights...)), rig.Name()
		allFine(t, check(t, c))
		h := rig.Lock(t.Context(), t, rwlock.New(c, name).Read())
		marker := "{app:" + name + "}:" + h.Owner() + ":rwlock_timeout:1"
		if d.Servers()[0].Admin().Exists(t.Context(), marker).Val() != 1 {
			t.Errorf("the reader has no marker %q", marker)
		}
	})
	t.Run("cluster", func(t *testing.T) {
		d := testenv.Shared(t, testenv.ClusterTopology)
		rights := slices.Concat(rights, addedFor(t, "A cluster"))
		if server, _ := d.Servers()[0].Info(t.Context(), "server"); !strings.HasPrefix(server["redis_version"], "6.") {
			rights = append(rights, addedFor(t, "Sharing locks with Redisson in a cluster, from Redis 7")...)
		}
		allFine(t, check(t, as(t, d, user(t, d, rights...))))
	})
}

func TestRefusedLoginFailsAtOnce(t *testing.T) {
	t.Parallel()
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			d := testenv.Shared(t, topology)
			login := user(t, d, "resetpass", ">changed")
			eachKind(t, func(t *testing.T, kind rig.Kind) {
				failsAtOnce(t, kind.New(as(t, d, login), rig.Name()), "WRONGPASS", "user name and password")
			})
			_, err := as(t, d, login).Check(t.Context())
			unavailable(t, err, "WRONGPASS", "user name and password")
		})
	}
}

func TestDatabaseNeedsSelect(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	denied := rig.On(t, testenv.Client(t, d, user(t, d), database(1)), inPrefix)
	failsAtOnce(t, rlock.New(denied, rig.Name()), "select", "docs/deployment.md")
	_, err := denied.Check(t.Context())
	unavailable(t, err, "select", "docs/deployment.md")

	login := user(t, d, addedFor(t, "A database other than 0")...)
	c := rig.On(t, testenv.Client(t, d, login, database(1)), inPrefix)
	must(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock())
}

func TestClusterNeedsAsking(t *testing.T) {
	t.Parallel()
	d := testenv.Shared(t, testenv.ClusterTopology)
	c := as(t, d, user(t, d, append(addedFor(t, "A cluster"), "-asking")...))
	reports(t, check(t, c), keyhold.TopicShards, keyhold.LevelUnsafe, "migration", "allow ASKING")
}
