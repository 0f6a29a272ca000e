package fastpath

import (
	"context"
	"maps"
	"sync/atomic"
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

// A scene is one rlock on one server. Its prefix gives it channels and fence
// counters of its own.
type scene struct {
	*testing.T
	on    testenv.Deployment
	ctx   context.Context
	admin *redis.Client
	space keys.Space
	// The lock's key, its queue and its fence counter.
	key, queue, counter string
	// other is the lock, on a client that has no proxy.
	other *rlock.Mutex
}

const name = "lock"

func newScene(t *testing.T) *scene { return sceneOn(t, testenv.Shared(t, testenv.SingleTopology)) }

func sceneOn(t *testing.T, d testenv.Deployment) *scene {
	space := keys.Space(rig.Name() + ":")
	at := space.Name(name)
	return &scene{
		T: t, on: d, ctx: t.Context(), admin: d.Servers()[0].Admin(), space: space,
		key: at.Key, queue: at.Helper("queue"), counter: space.InSlot(at.Slot, "fence"),
		other: rlock.New(rig.Client(t, d, keyhold.WithPrefix(string(space))), name),
	}
}

// A client is the scene's lock on a Client behind a proxy.
type client struct {
	*rlock.Mutex
	s      *scene
	kh     *keyhold.Client
	proxy  *faultproxy.Proxy
	pulse  *rig.Pulse
	called atomic.Int64 // Lock calls begun
}

// client returns one that has reached the server, which knows its script.
func (s *scene) client(opts ...keyhold.ClientOption) *client {
	c := &client{s: s}
	c.kh, c.proxy = rig.Proxied(s, s.on, append(opts, keyhold.WithPrefix(string(s.space)), keyhold.WithObserver(func(e keyhold.Event) {
		if e.Type == keyhold.EventWaiting {
			c.called.Add(1)
		}
	}))...)
	c.Mutex = rlock.New(c.kh, name)
	rig.Eventually(s, "the client reaches Redis", func() bool {
		_, err := c.Inspect(s.ctx)
		return err == nil
	})
	c.pulse = rig.NewPulse(c.proxy, s.key)
	return c
}

func (c *client) verb(verbs ...string) faultproxy.Matcher { return rig.Verb(c.s.key, verbs...) }

// enqueue starts a Lock call, and returns once the client has a place in the queue.
func (c *client) enqueue(ctx context.Context, opts ...keyhold.Option) <-chan rig.Outcome {
	c.s.Helper()
	ahead := len(c.s.state().Waiters)
	outcome := rig.Go(ctx, c, opts...)
	c.s.queued(ahead + 1)
	return outcome
}

// listen waits until the client is subscribed and between two polls, and returns
// a time after the last of them was sent.
func (c *client) listen() time.Time {
	c.s.Helper()
	rig.Eventually(c.s, "the client has subscribed", func() bool { return c.proxy.Subscribers() == 1 })
	return c.pulse.Lull(c.s)
}

func (s *scene) is(err, want error) {
	s.Helper()
	rig.Is(s, err, want)
}

func (s *scene) lock(l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	s.Helper()
	return rig.Lock(s.ctx, s, l, opts...)
}

func (s *scene) unlock(h *keyhold.Hold) {
	s.Helper()
	s.is(h.Unlock(), nil)
}

func (s *scene) state() keyhold.State {
	s.Helper()
	state, err := s.other.Inspect(s.ctx)
	s.is(err, nil)
	return state
}

func (s *scene) queued(n int) {
	s.Helper()
	rig.Eventually(s, "the queue has the expected length", func() bool { return len(s.state().Waiters) == n })
}

// hashIs checks the lock's hash. With no fields, the key must not exist.
func (s *scene) hashIs(want map[string]string) {
	s.Helper()
	got, err := s.admin.HGetAll(s.ctx, s.key).Result()
	s.is(err, nil)
	if !maps.Equal(got, want) {
		s.Fatalf("the hash is %v, want %v", got, want)
	}
}

func (s *scene) heldBy(h *keyhold.Hold) {
	s.Helper()
	s.hashIs(map[string]string{h.Owner(): "1"})
}

// left is the time that key has left, and negative if it has no expiry or does not exist.
func (s *scene) left(key string) time.Duration {
	s.Helper()
	d, err := s.admin.PTTL(s.ctx, key).Result()
	s.is(err, nil)
	return d
}

// tap subscribes to the channels that match pattern. Its result returns what has
// been published on them since the last time.
func (s *scene) tap(pattern string) func() []*redis.Message {
	ps := s.admin.PSubscribe(s.ctx, pattern)
	s.Cleanup(func() { ps.Close() })
	_, err := ps.ReceiveTimeout(s.ctx, rig.Patience)
	s.is(err, nil)
	return func() (messages []*redis.Message) {
		s.is(ps.Ping(s.ctx), nil) // its reply follows every earlier message
		for {
			received, err := ps.ReceiveTimeout(s.ctx, rig.Patience)
			s.is(err, nil)
			m, isMessage := received.(*redis.Message)
			if !isMessage {
				return messages
			}
			messages = append(messages, m)
		}
	}
}

func (s *scene) tapClients() func() []*redis.Message { return s.tap(s.space.Channel("client", "*")) }
