package budget

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

const (
	space    = keys.Space("app:")
	clientID = "0b5e7c1a-9d3f-4c62-8a17-5f0e2d9b6c43"
	// fullRun is the most calls that the transport puts in one run.
	fullRun = 64
	// long is a time in ms that outlasts every test.
	long = 600_000
)

// The statuses of queue.lua.
const (
	gone int64 = iota
	granted
	queued
	busy
	left
)

// A scene is a server of its own, whose keys are written directly and whose scripts are
// called directly. The scripts act for one imaginary client.
type scene struct {
	testing.TB
	ctx     context.Context
	size    int  // how many waiters or holders a large lock has
	minimal bool // the user has the minimal ACL
	admin   *redis.Client
	user    redis.UniversalClient
	client  *keyhold.Client
	scripts map[*rules.Rule]*redis.Script
	inbox   *redis.PubSub
}

func newScene(t testing.TB, size int, minimal bool, m *meter) *scene {
	server := testenv.NewServer(t)
	s := &scene{TB: t, ctx: t.Context(), size: size, minimal: minimal, admin: server.Admin(), scripts: map[*rules.Rule]*redis.Script{}}
	s.user = testenv.Client(t, server, func(o *redis.UniversalOptions) {
		if minimal {
			page, err := os.ReadFile("../../docs/deployment.md")
			s.must(err)
			acl := regexp.MustCompile("(?m)^ACL SETUSER app (.*)$").FindSubmatch(page)[1]
			s.must(s.admin.ACLSetUser(s.ctx, "app", strings.Fields(string(acl))...).Err())
			o.Username, o.Password = "app", "secret"
		}
	})
	m.digests = map[string]string{}
	s.user.AddHook(m)
	s.client = rig.On(t, s.user, keyhold.WithPrefix(string(space)))
	for _, rule := range []*rules.Rule{rules.FairLock, rules.RWLock, rules.Semaphore} {
		_, err := s.lock(rule, "first").operator().Inspect(s.ctx)
		s.must(err)
		s.scripts[rule] = m.overheard()
	}
	s.inbox = s.admin.Subscribe(s.ctx, space.Channel("client", clientID))
	t.Cleanup(func() { _ = s.inbox.Close() })
	_, err := s.inbox.ReceiveTimeout(s.ctx, rig.Patience)
	s.must(err)
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	rig.Is(s.TB, err, nil)
}

func (s *scene) equal(what string, got, want any) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (s *scene) sameOwners(what string, got, want []string) {
	s.Helper()
	for i := range min(len(got), len(want)) {
		s.equal(fmt.Sprint(what, " at ", i), got[i], want[i])
	}
	s.equal("the number of "+what, len(got), len(want))
}

// now is the server's clock in ms.
func (s *scene) now() int64 {
	now, err := s.admin.Time(s.ctx).Result()
	s.must(err)
	return now.UnixMilli()
}

// messages returns the words of what the scripts have sent since it was last called.
func (s *scene) messages() (messages [][]string) {
	s.must(s.admin.Publish(s.ctx, space.Channel("client", clientID), "end").Err())
	for {
		message, err := s.inbox.ReceiveMessage(s.ctx)
		if s.must(err); message.Payload == "end" {
			return messages
		}
		messages = append(messages, strings.Fields(message.Payload))
	}
}

func owner(series, serial int) string {
	return fmt.Sprintf("%s:%d.%07d@checkout-7d9f8b6c5-x2x4q/4711", clientID, series, serial)
}

// owners returns n of one series, in the order of their bytes.
func owners(series, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = owner(series, i)
	}
	return all
}

// strangers returns n owners with a series each.
func strangers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = owner(1000+i, 0)
	}
	return all
}

func markOf(owner string) string {
	series, _, _ := strings.Cut(owner, ".")
	return "@" + series
}

// fill adds two arguments for each owner to a hash or a sorted set.
func (s *scene) fill(command, key string, owners []string, pair func(owner string) (any, any)) {
	for chunk := range slices.Chunk(owners, 1000) {
		args := []any{command, key}
		for _, o := range chunk {
			a, b := pair(o)
			args = append(args, a, b)
		}
		s.must(s.admin.Do(s.ctx, args...).Err())
	}
	s.must(s.admin.PExpire(s.ctx, key, long*time.Millisecond).Err())
}

type lock struct {
	*scene
	rule                    *rules.Rule
	name, key, queue, extra string
	stamp                   int64 // of the newest place
}

func (s *scene) lock(rule *rules.Rule, name string) *lock {
	n := space.Name(name)
	return &lock{scene: s, rule: rule, name: name, key: n.Key, queue: n.Helper(rule.Queue), extra: n.Helper(rule.Extra), stamp: 1000}
}

// locks returns one for each call of a full run.
func (s *scene) locks(rule *rules.Rule) (all []*lock) {
	for i := range fullRun {
		all = append(all, s.lock(rule, fmt.Sprint("lock", i)))
	}
	return all
}

func (l *lock) operator() keyhold.Admin {
	switch l.rule {
	case rules.RWLock:
		return rwlock.New(l.client, l.name)
	case rules.Semaphore:
		return semaphore.New(l.client, l.name, 1)
	}
	return fairlock.New(l.client, l.name)
}

// wait adds places at the tail, whose marks have life ms left.
func (l *lock) wait(need string, life int64, owners ...string) {
	l.fill("zadd", l.queue, owners, func(o string) (any, any) {
		l.stamp++
		return l.stamp, fmt.Sprint(long, " ", need, " ", o)
	})
	expiry := l.now() + life
	l.fill("zadd", l.queue, owners, func(o string) (any, any) { return -expiry, markOf(o) })
}

// share adds readers, or holders of one permit, whose leases have life ms left.
func (l *lock) share(life int64, owners ...string) {
	expiry := l.now() + life
	if l.rule == rules.Semaphore {
		l.fill("zadd", l.key, owners, func(o string) (any, any) { return expiry, "1 " + o })
		l.must(l.admin.ZIncrBy(l.ctx, l.key, -float64(len(owners)), "keyhold:semaphore").Err())
		return
	}
	l.shareWithoutLeases(1, owners...)
	l.fill("zadd", l.extra, owners, func(o string) (any, any) { return expiry, o })
}

func (l *lock) shareWithoutLeases(count int, owners ...string) {
	l.must(l.admin.HSet(l.ctx, l.key, "mode", "read").Err())
	l.fill("hset", l.key, owners, func(o string) (any, any) { return o, count })
}

type call struct {
	*lock
	verb, need, owner string
	a, b              int
}

func (l *lock) call(verb, need, owner string) call {
	return call{lock: l, verb: verb, need: need, owner: owner}
}

// An answer is the start of a reply. A fence alone counts as granted.
type answer struct{ status, wait int64 }

// run makes the calls in one script run.
func (s *scene) run(calls ...call) (answers []answer) {
	s.Helper()
	var declared []string
	args := []any{string(space), ""}
	for _, c := range calls {
		if declared = append(declared, c.key, c.queue, space.InSlot(0, "fence")); c.rule.Extra != "" {
			declared = append(declared, c.extra)
		}
		args = append(args, fmt.Sprint(c.verb, " ", long, " ", c.need, " ", c.a, " ", c.b), c.owner, "")
	}
	replies, err := s.scripts[calls[0].rule].Run(s.ctx, s.user, declared, args...).Slice()
	s.must(err)
	for _, reply := range replies {
		switch reply := reply.(type) {
		case int64:
			answers = append(answers, answer{status: min(reply, granted)})
		case []any:
			answers = append(answers, answer{reply[0].(int64), reply[2].(int64)})
		default:
			s.Fatalf("%s failed: %v", calls[0].verb, reply)
		}
	}
	return answers
}

func (l *lock) do(verb, need, owner string) answer {
	l.Helper()
	return l.run(l.call(verb, need, owner))[0]
}

// runOnEach makes one call on each lock in one run, and requires a status of them all.
func (s *scene) runOnEach(locks []*lock, verb, need, owner string, want int64) {
	s.Helper()
	var calls []call
	for _, l := range locks {
		calls = append(calls, l.call(verb, need, owner))
	}
	for _, a := range s.run(calls...) {
		s.equal(verb, a.status, want)
	}
}

// obey polls whenever a script asks for that at once, and returns who got in, in order.
func (l *lock) obey(need string) (entered []string) {
	for asked := true; asked; {
		asked = false
		for _, words := range l.messages() {
			switch o := words[len(words)-1]; {
			case words[0] == "grant":
				entered = append(entered, o)
			case words[1] == "0":
				if asked = true; l.do("poll", need, o).status == granted {
					entered = append(entered, o)
				}
			}
		}
	}
	return entered
}

// persist polls for as long as the waiter is told not to wait, and returns how often.
func (l *lock) persist(need, owner string) (polls int) {
	l.Helper()
	for polls = 1; polls < l.size; polls++ {
		a := l.do("poll", need, owner)
		if a.status == granted {
			return polls
		}
		l.equal("the answer to a poll", a, answer{queued, 0})
	}
	l.Fatal("the waiter never got in")
	return polls
}
