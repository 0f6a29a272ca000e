package store_test

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/proto"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/keyhold-go/keyhold/internal/sim/store"
)

// A pair is a Store and a miniredis that are given the same commands.
type pair struct {
	t      *testing.T
	ours   *store.Store
	theirs *miniredis.Miniredis
	now    time.Time
}

func newPair(t *testing.T) *pair {
	return &pair{t: t, ours: store.New(), theirs: miniredis.RunT(t), now: time.Unix(1e9, 0)}
}

func (p *pair) advance(d time.Duration) {
	p.now = p.now.Add(d)
	p.theirs.FastForward(d)
}

func (p *pair) do(command []string) store.Reply {
	reply, _ := p.ours.Do(p.now, command...)
	return reply
}

// compare goes by an error's code alone, since the words differ between servers.
func (p *pair) compare(got store.Reply, command ...string) {
	p.t.Helper()
	var wire bytes.Buffer
	writer := bufio.NewWriter(&wire)
	peer := server.NewPeer(writer)
	p.theirs.Server().Dispatch(peer, slices.Clone(command))
	peer.Flush()
	want := wire.String()
	if got.Kind == store.KindError {
		code, _, _ := strings.Cut(got.Text, " ")
		if text, err := proto.ReadError(want); err == nil && strings.HasPrefix(text, code) {
			return
		}
	}
	if got := string(got.AppendRESP(nil)); got != want {
		p.t.Fatalf("%q: got %q, and miniredis gives %q", command, got, want)
	}
}

// Each placeholder stands for any of its words.
var placeholders = map[string][]string{
	"HASH":  {"h1", "h2", "h1", "h2", "z1", "s1"},
	"ZSET":  {"z1", "z2", "z1", "z2", "h1", "s1"},
	"KEY":   {"h1", "h2", "z1", "z2", "s1"},
	"NAME":  {"a", "b", "c", "d"},
	"SCORE": {"-3", "0", "1", "2", "1760000000123456", "-1760000000123"},
	"BOUND": {"-inf", "+inf", "0", "(0", "1", "(2", "-3"},
	"INDEX": {"0", "1", "-1", "-2", "-64", "9"},
	// No key expires exactly at a command, where miniredis drops it and Redis keeps it.
	"MS": {"5", "25", "1005"},
}

// shapes are the forms in which the scripts use each command.
var shapes = []string{
	"exists KEY", "exists KEY KEY", "del KEY", "pttl KEY", "pexpire KEY MS", "pexpire KEY 0",
	"get KEY", "set s1 NAME", "set s1 NAME px MS", "set s1 NAME px MS get",
	"hset HASH NAME SCORE", "hset HASH NAME SCORE NAME SCORE", "hsetnx HASH NAME SCORE", "hdel HASH NAME NAME",
	"hget HASH NAME", "hmget HASH NAME NAME", "hexists HASH NAME", "hkeys HASH", "hlen HASH",
	"zadd ZSET SCORE NAME", "zadd ZSET gt SCORE NAME", "zadd ZSET xx ch SCORE NAME", "zincrby ZSET INDEX NAME",
	"zscore ZSET NAME", "zrem ZSET NAME NAME", "zremrangebyscore ZSET BOUND BOUND",
	"zrange ZSET INDEX INDEX", "zrange ZSET INDEX INDEX withscores", "zrangebyscore ZSET BOUND BOUND",
	"zrangebyscore ZSET BOUND BOUND limit 0 1", "zrangebyscore ZSET BOUND BOUND withscores limit 0 2",
}

func TestCommandsAgreeWithMiniredis(t *testing.T) {
	p, dice := newPair(t), rand.New(rand.NewPCG(1, 2))
	for range 30_000 {
		command := strings.Fields(shapes[dice.IntN(len(shapes))])
		for i, word := range command {
			if words := placeholders[word]; words != nil {
				command[i] = words[dice.IntN(len(words))]
			}
		}
		if command[0] == "zadd" && command[2] == "gt" && p.do([]string{"zscore", command[1], command[4]}).Kind == store.KindNil {
			command = slices.Delete(command, 2, 3) // see TestWhatOldMiniredisGetsWrong
		}
		reply := p.do(command)
		if command[0] == "hkeys" { // Redis promises no order, and miniredis sorts
			slices.SortFunc(reply.Items, func(a, b store.Reply) int { return strings.Compare(a.Text, b.Text) })
		}
		p.compare(reply, command...)
		if dice.IntN(10) == 0 {
			p.advance(10 * time.Millisecond)
		}
	}
}

func TestScriptsAgreeWithMiniredis(t *testing.T) {
	p := newPair(t)
	for _, source := range []string{
		"return {KEYS[1], ARGV[1], #ARGV, 3.9, {'nested'}}",
		"return {1, nil, 3}",
		"return {redis.call('get', KEYS[1]) == false, redis.call('exists', KEYS[1])}",
		"return redis.call('set', KEYS[1], 'text')",
		"return type(redis.pcall('hget', KEYS[1], 'a')) == 'string'",
		"return {(pcall(redis.call, 'hget', KEYS[1], 'a')) and 1 or 0}",
		"redis.call('zadd', 'z', 1760000000123456, 'a') return redis.call('zrange', 'z', 0, -1, 'withscores')",
		"error('raised', 0)",
	} {
		script, err := store.Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		p.compare(script.Run([]string{"key"}, []string{"arg"}, p.do), "eval", source, "1", "key", "arg")
		p.compare(store.Text(script.Hash), "script", "load", source)
	}
}

// The oldest miniredis that keyhold supports differs from Redis in these, so the
// answers that are wanted are those of Redis 7.0.
func TestWhatOldMiniredisGetsWrong(t *testing.T) {
	now, s := time.Unix(1e9, 0), store.New()
	added, _ := s.Do(now, "zadd", "z", "gt", "-3", "a")
	if score, _ := s.Do(now, "zscore", "z", "a"); added.Int != 1 || score.Text != "-3" {
		t.Errorf("ZADD GT of a new member gave %v, and the score %v", added, score)
	}
	script, err := store.Compile("return redis.error_reply('READONLY no')")
	if err != nil {
		t.Fatal(err)
	}
	if got := script.Run(nil, nil, nil).String(); got != "-READONLY no" {
		t.Errorf("error_reply gave %s", got)
	}
}

func TestCloneIsIndependent(t *testing.T) {
	now, original := time.Unix(1e9, 0), store.New()
	original.Do(now, "hset", "h", "a", "1")
	clone := original.Clone()
	original.Do(now, "hset", "h", "a", "2")
	if got, _ := clone.Do(now, "hget", "h", "a"); got.Text != "1" {
		t.Errorf("the clone has %v", got)
	}
}
