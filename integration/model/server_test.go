package model

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/transport"
)

const (
	lockName = "lock"
	clientID = "0b5e7c1a-9d3f-4c62-8a17-5f0e2d9b6c43"
)

//go:embed age.lua
var ageLua string

var ageScript = redis.NewScript(ageLua)

// A server runs one kind's real script, on a Redis of its own.
type server struct {
	ctx     context.Context
	admin   *redis.Client
	inbox   *redis.PubSub
	lock    *engine.Lock
	name    keys.Name
	keys    []string
	channel string
	digest  string // of the script
	agedAt  string // by the server's clock
}

func newServer(t *testing.T, build func(*keyhold.Client) keyhold.Locker) *server {
	redisServer := testenv.NewServer(t)
	target, _, _ := bridge.Root.Identify(build(rig.Client(t, redisServer)))
	var space keys.Space
	s := &server{
		ctx: t.Context(), admin: redisServer.Admin(), lock: target.(*engine.Lock),
		name: space.Name(lockName), channel: space.Channel("client", clientID),
	}
	s.keys = []string{lockName, s.name.Helper(s.lock.Rule.Queue), space.InSlot(s.name.Slot, "fence"), s.name.Helper(s.lock.Rule.Extra)}
	s.digest = digestOf(t, redisServer, build)
	s.inbox = s.admin.Subscribe(s.ctx, s.channel)
	t.Cleanup(func() { _ = s.inbox.Close() })
	_, err := s.inbox.ReceiveTimeout(s.ctx, rig.Patience)
	rig.Is(t, err, nil)
	return s
}

// digestOf uses the lock once, which loads its script, and overhears the digest.
func digestOf(t *testing.T, d testenv.Deployment, build func(*keyhold.Client) keyhold.Locker) string {
	c, proxy := rig.Proxied(t, d)
	calls := proxy.Count(faultproxy.Named("evalsha").And(faultproxy.HasArg(lockName)))
	rig.Is(t, rig.Lock(t.Context(), t, build(c)).Unlock(), nil)
	return calls.Commands()[0].Args[0]
}

func (s *server) reset() error {
	s.agedAt = ""
	err := s.admin.FlushAll(s.ctx).Err()
	if err == nil {
		_, err = s.age(0)
	}
	return err
}

// A fences is the range that one grant reserved.
type fences struct{ first, span int64 }

// An answer is a reply, in the model's terms.
type answer struct {
	outcome int
	fences  fences // if a lock was granted
	stamp   int64  // if queued
	earlier bool   // the owner was in already
}

func (s *server) request(c call) *transport.Call {
	request := &transport.Call{
		Script: s.lock.Rule.Script, Keys: s.keys, Slot: s.name.Slot,
		Args: [3]string{fmt.Sprintf("%s %d %s %d %d", c.verb, c.lease*1000, c.need, c.a, c.b), c.owner, c.other},
	}
	if c.narrow {
		request.Keys, request.Args[2] = s.keys[:1], s.keys[3]
	} else if s.lock.Rule.Extra == "" {
		request.Keys = s.keys[:3]
	}
	return request
}

// send runs the calls in one script. The transport groups calls by their timing,
// so only a lone call goes through it.
func (s *server) send(calls []call) ([]transport.Result, error) {
	if len(calls) == 0 {
		return nil, nil
	}
	if len(calls) == 1 {
		request, result := s.request(calls[0]), make(chan transport.Result, 1)
		request.Done = func(r transport.Result) { result <- r }
		s.lock.Client.Transport.Send(request)
		return []transport.Result{<-result}, nil
	}
	var declared []string
	args := []any{"", ""}
	for _, c := range calls {
		c.narrow = false // the calls of a group declare as many keys each
		request := s.request(c)
		declared, args = append(declared, request.Keys...), append(args, request.Args[0], request.Args[1], request.Args[2])
	}
	replies, err := s.admin.EvalSha(s.ctx, s.digest, declared, args...).Slice()
	results := make([]transport.Result, len(replies))
	for i, reply := range replies {
		switch reply := reply.(type) {
		case string:
			results[i].Err = transport.ScriptError(reply)
		case int64:
			results[i].Int = reply
		case []any:
			for _, n := range reply[:4] {
				results[i].Ints = append(results[i].Ints, n.(int64))
			}
		}
	}
	return results, err
}

func readAnswer(r transport.Result) (answer, error) {
	switch {
	case r.Err != nil && errors.Is(r.Cause(), keyhold.ErrInvalid):
		return answer{outcome: invalid}, nil
	case r.Err != nil:
		return answer{}, r.Err
	case r.Ints == nil && r.Int > granted:
		return answer{outcome: granted, fences: fences{r.Int, 1}}, nil
	case r.Ints == nil:
		return answer{outcome: int(r.Int), earlier: r.Int == granted}, nil
	case r.Ints[0] == granted:
		return answer{outcome: granted, fences: fences{r.Ints[1], r.Ints[2]}, earlier: r.Ints[3] == 1}, nil
	}
	return answer{outcome: int(r.Ints[0]), stamp: r.Ints[1]}, nil
}

// An aftermath is what a step left in Redis, and published.
type aftermath struct {
	stored map[string]bool // the owners in the lock's key, lapsed ones too
	left   map[string]time.Duration
	told   []string
	fences []fences // of the grants to told
}

// age makes seconds pass for the lock, and none of the time that really has.
func (s *server) age(seconds int) (aftermath, error) {
	a := aftermath{stored: map[string]bool{}, left: map[string]time.Duration{}}
	reply, err := ageScript.Run(s.ctx, s.admin, []string{s.keys[0], s.keys[1], s.keys[3]}, seconds*1000, s.agedAt, s.channel).Slice()
	if err != nil {
		return a, err
	}
	s.agedAt = strconv.FormatInt(reply[0].(int64), 10)
	for _, field := range reply[1].([]any) {
		if _, token, ok := strings.Cut(field.(string), clientID); ok {
			a.stored[clientID+token] = true
		}
	}
	for i := 2; i < len(reply); i += 2 {
		key, ms := reply[i].(string), reply[i+1].(int64)
		a.left[key] = time.Duration(ms) * time.Millisecond
	}
	for {
		message, err := s.inbox.ReceiveMessage(s.ctx)
		if err != nil || message.Payload == "end" {
			return a, err
		}
		var f fences
		var expiry int64
		var need, owner string
		if _, err := fmt.Sscanf(message.Payload, "grant %d %d %d 0 %s %s", &f.first, &f.span, &expiry, &need, &owner); err == nil {
			a.told, a.fences = append(a.told, owner), append(a.fences, f)
		}
	}
}
