//go:build linux

package cli_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

type listed struct {
	Name, Kind       string
	Exact            []byte `json:"name_base64"`
	Held             bool
	Count            int
	TTL              int `json:"ttl_ms"`
	Permits          *int
	Holders, Waiters []struct{ Owner, Label, Mode string }
}

func decode[T any](t *testing.T, p *process) (value T) {
	t.Helper()
	rig.Is(t, json.Unmarshal([]byte(p.exits(0).stdout.String()), &value), nil)
	return value
}

func matches(t *testing.T, output fmt.Stringer, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(output.String()) {
		t.Errorf("%s does not match:\n%s", pattern, output)
	}
}

func TestListAndInspectEveryKind(t *testing.T) {
	t.Parallel()
	ctx, prefix := t.Context(), rig.Name()+`[a]*\?`
	addr, c, _ := shared(t, keyhold.WithPrefix(prefix), keyhold.WithLabel("web-1"))
	_, other, _ := shared(t, keyhold.WithPrefix(prefix), keyhold.WithLabel("web-2"))
	_, tenant, _ := shared(t, keyhold.WithPrefix(strings.Replace(prefix, `[a]*\?`, "ab?", 1)))
	rig.Lock(ctx, t, rlock.New(tenant, "what the prefix matches as a pattern"))
	rig.Lock(rig.Lock(ctx, t, rlock.New(c, "one")).Context(), t, rlock.New(c, "one"))
	rig.Lock(ctx, t, rwlock.New(c, "rw").Read())
	rig.Lock(ctx, t, rwlock.New(other, "rw").Read())
	rig.Lock(ctx, t, semaphore.New(c, "sem", 5).Weight(3))
	rig.Is(t, semaphore.New(c, "shut", 5).SetPermits(ctx, 0), nil)
	rig.Go(ctx, rlock.New(other, "one"))
	awaitWaiters(t, c, "one", 1)

	command := func(args ...string) *process { return start(t, addr, append(args, "--prefix", prefix)...) }
	matches(t, &command("ls").exits(0).stdout, `^NAME +KIND +COUNT +LEFT +WAITERS +HOLDERS
one +rlock +2 +[\d.]+s +1 +web-1
rw +rwlock +2 +[\d.]+s +0 +web-\d \(read\), web-\d \(read\)
sem +semaphore +3 +[\d.]+s +0 +web-1
$`)
	matches(t, &command("inspect", "one").exits(0).stdout, `(?s)^one: rlock, held.*\nweb-1 +lock +2 .*\nWAITER.*\nweb-2 +lock `)
	equal(t, command("inspect", "none").exits(0).stdout.String(), "none: free\n")
	equal(t, command("inspect", "shut").exits(0).stdout.String(), "shut: semaphore, stored limit 0, free\n")
	equal(t, command("ls", "--json", "none*").exits(0).stdout.String(), "[]\n")
	equal(t, start(t, addr, "__complete", "--prefix", prefix, "unlock", "s").exits(0).stdout.String(), "sem\n:4\n")

	locks := decode[[]listed](t, command("ls", "--json", "?n*"))
	if len(locks) != 1 || locks[0].Waiters[0].Label != "web-2" || locks[0].Holders[0].Label != "web-1" || locks[0].TTL <= 0 || locks[0].Count != 2 {
		t.Errorf("listed %+v", locks)
	}
	if rw := decode[listed](t, command("inspect", "--json", "rw")); !rw.Held || rw.Kind != "rwlock" || rw.Holders[1].Mode != "read" {
		t.Errorf("inspected %+v", rw)
	}
}

func TestUsersDataIsNoLock(t *testing.T) {
	t.Parallel()
	addr, _, prefix := shared(t)
	ctx, rdb := t.Context(), testenv.Client(t, testenv.Shared(t, testenv.SingleTopology))
	owner := uuid.NewString() + ":1"
	data := map[string][]any{
		"":        {"hset", owner, 1},
		"string":  {"set", "1"},
		"session": {"hset", "user", "1"},
		"profile": {"hset", uuid.NewString() + ":email", "a@example.com"},
		"file":    {"hset", "mode", "read", "size", "1"},
		"scores":  {"zadd", 1, owner},
		"forever": {"hset", owner, 1},
	}
	for name, write := range data {
		rig.Is(t, rdb.Do(ctx, append([]any{write[0], prefix + name}, write[1:]...)...).Err(), nil)
		if name != "forever" {
			rig.Is(t, rdb.Expire(ctx, prefix+name, time.Hour).Err(), nil)
		}
		if name != "" {
			contains(t, &start(t, addr, "unlock", "--yes", prefix+name).exits(65).stderr, "is not a lock")
			equal(t, rdb.Exists(ctx, prefix+name).Val(), 1)
		}
	}
	rig.Is(t, rdb.HSet(ctx, prefix+"java", owner, 1).Err(), nil)
	rig.Is(t, rdb.Expire(ctx, prefix+"java", time.Hour).Err(), nil)
	matches(t, &start(t, addr, "ls", "--prefix", prefix).exits(0).stdout, `^NAME.*\njava +rlock .* `+owner+`\n$`)
}

func TestListRunsNoScriptOnLastingData(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	fill := redis.NewScript(`for i = 1, 5000 do redis.call('hset', 'user:' .. i, 'a', i) redis.call('setex', 'page:' .. i, 600, i) end return 1`)
	rig.Is(t, fill.Run(t.Context(), server.Admin(), nil).Err(), nil)
	c := rig.Client(t, server)
	for i := range 20 {
		rig.Lock(t.Context(), t, rlock.New(c, strconv.Itoa(i)))
	}
	proxy := proxied(t, server.Addr())
	wasted := proxy.Count(faultproxy.Script("user:"))
	equal(t, len(decode[[]listed](t, start(t, proxy.Addr(), "ls", "--json"))), 20)
	equal(t, wasted.Fired(), 0)
}

func TestOddNamesStayPlainText(t *testing.T) {
	t.Parallel()
	const name, label = "a\x1b[2J\n\t\x00\x7f\u009b\u202e\xff é", "\x1b]0;x\a\r\u009b\xfe"
	prefix := rig.Name()
	addr, c, _ := shared(t, keyhold.WithPrefix(prefix), keyhold.WithLabel(label))
	rig.Lock(t.Context(), t, rlock.New(c, name))
	rig.Lock(t.Context(), t, rlock.New(c, "b\x1b"))
	command := func(args ...string) *process { return start(t, addr, append([]string{"--prefix", prefix}, args...)...) }
	quoted := strconv.Quote(name)

	asJSON, table := command("ls", "--json"), command("ls").exits(0)
	equal(t, string(decode[[]listed](t, asJSON)[0].Exact), name)
	contains(t, &table.stdout, quoted, strconv.Quote(label))
	for _, p := range []*process{asJSON, table, command("inspect", "--quoted", quoted).exits(0),
		command("run", "-w.1", "b\x1b", "--", "true").exits(75), command("unlock", "-y", "--quoted", quoted).exits(0)} {
		text := p.stdout.String() + p.stderr.String()
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
			t.Errorf("%q printed %q", p.cmd.Args, text)
		}
	}
	equal(t, len(inspect(t, c, name).Holders), 0)
}

func TestUnlockLetsTheWaiterIn(t *testing.T) {
	t.Parallel()
	for _, kind := range rig.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			addr, c, name := shared(t, keyhold.WithLabel("stuck"))
			_, other, _ := shared(t)
			rival := kind.Rival(other, name)
			if kind.Name == "multilock" {
				rival = rlock.New(other, name) // unlock frees one member
			}
			rig.Lock(t.Context(), t, kind.New(c, name))
			next := rig.Go(t.Context(), rival)
			contains(t, &start(t, addr, "unlock", name).exits(64).stderr, "stuck", "--yes")
			equal(t, len(next), 0)
			contains(t, &start(t, addr, "unlock", name, "--yes").exits(0).stdout, "stuck", "Freed")
			rig.Is(t, rig.Receive(t, "the waiter", next).Err, nil)
		})
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	matches(t, &start(t, server.Addr(), "doctor").exits(0).stdout, `(?m)^fine +eviction `)
	equal(t, decode[struct{ Safe bool }](t, start(t, server.Addr(), "doctor", "--json")).Safe, true)

	rig.Is(t, server.Admin().Do(t.Context(), "config", "set", "maxmemory", "100mb").Err(), nil)
	rig.Is(t, server.Admin().Do(t.Context(), "config", "set", "maxmemory-policy", "allkeys-lru").Err(), nil)
	p := start(t, server.Addr(), "doctor").exits(1)
	matches(t, &p.stdout, `(?m)^unsafe +eviction .*\n +cure: .*noeviction`)
	contains(t, &p.stderr, "unsafe")
}
