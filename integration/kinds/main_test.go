package kinds

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// shortTTL is short enough to outlive, and long enough to renew on a busy machine.
const shortTTL = 2 * time.Second

var short = keyhold.WithTTL(shortTTL)

func TestMain(m *testing.M) {
	rig.Overlap(12)
	os.Exit(testenv.Main(m))
}

// A scene is one name on the shared server.
type scene struct {
	*testing.T
	server testenv.Deployment
	rdb    redis.UniversalClient
	name   string
	ctx    context.Context
}

func newScene(t *testing.T) scene {
	t.Parallel()
	server := testenv.Shared(t, testenv.SingleTopology)
	return scene{T: t, server: server, rdb: testenv.Client(t, server), name: rig.Name(), ctx: t.Context()}
}

func (s scene) client(opts ...keyhold.ClientOption) *keyhold.Client {
	return rig.Client(s, s.server, opts...)
}

// mortal returns a client, and a function after which Redis hears no more of it.
func (s scene) mortal(opts ...keyhold.ClientOption) (c *keyhold.Client, crash func()) {
	c, proxy := rig.Proxied(s, s.server, opts...)
	s.Cleanup(proxy.Heal) // so that Close does not wait for its releases
	return c, func() {
		proxy.Refuse()
		proxy.Cut()
	}
}

func (s scene) lock(l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	s.Helper()
	return rig.Lock(s.ctx, s, l, opts...)
}

type inspector interface {
	Inspect(context.Context) (keyhold.State, error)
}

func inspect(t testing.TB, l inspector) keyhold.State {
	t.Helper()
	state, err := l.Inspect(t.Context())
	rig.Is(t, err, nil)
	return state
}

// enqueue calls Lock in the background, and returns once the queue of seen has grown.
func enqueue(ctx context.Context, t testing.TB, seen inspector, l keyhold.Locker, opts ...keyhold.Option) <-chan rig.Outcome {
	t.Helper()
	before := len(inspect(t, seen).Waiters)
	outcome := rig.Go(ctx, l, opts...)
	rig.Eventually(t, "the caller is queued", func() bool {
		if len(outcome) > 0 {
			t.Fatalf("Lock did not wait; its error is %v", (<-outcome).Err)
		}
		return len(inspect(t, seen).Waiters) > before
	})
	return outcome
}

func granted(t testing.TB, outcome <-chan rig.Outcome) *keyhold.Hold {
	t.Helper()
	o := rig.Receive(t, "the grant", outcome)
	rig.Is(t, o.Err, nil)
	return o.Hold
}

func refused(t testing.TB, outcome <-chan rig.Outcome, want error) {
	t.Helper()
	rig.Is(t, rig.Receive(t, "the refusal", outcome).Err, want)
}

func unlock(t testing.TB, holds ...*keyhold.Hold) {
	t.Helper()
	for _, h := range holds {
		rig.Is(t, h.Unlock(), nil)
	}
}

func tryFails(t testing.TB, l keyhold.Locker, want error) {
	t.Helper()
	_, err := l.TryLock(t.Context())
	rig.Is(t, err, want)
}

func try(t testing.TB, l keyhold.Locker) *keyhold.Hold {
	t.Helper()
	h, err := l.TryLock(t.Context())
	rig.Is(t, err, nil)
	return h
}

func lost(t testing.TB, h *keyhold.Hold) {
	t.Helper()
	rig.Receive(t, "the loss", h.Done())
	rig.Is(t, h.Err(), keyhold.ErrLost)
}

// outlives fails the test if h ends within d.
func outlives(t testing.TB, h *keyhold.Hold, d time.Duration) {
	t.Helper()
	select {
	case <-h.Done():
	case <-time.After(d):
	}
	rig.Is(t, h.Err(), nil)
}

// standing fails the test unless Redis has exactly these holders, and that many waiters.
func standing(t testing.TB, l inspector, waiters int, holds ...*keyhold.Hold) {
	t.Helper()
	state := inspect(t, l)
	var got, want []string
	for _, h := range state.Holders {
		got = append(got, h.Owner)
	}
	for _, h := range holds {
		rig.Is(t, h.Err(), nil)
		want = append(want, h.Owner())
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) || len(state.Waiters) != waiters {
		t.Fatalf("got holders %v and %d waiters, want %v and %d", got, len(state.Waiters), want, waiters)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// must takes the result of a Redis command that has no reason to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func exists(rdb redis.Cmdable, key string) bool {
	return must(rdb.Exists(context.Background(), key).Result()) == 1
}

func timeLeft(rdb redis.Cmdable, key string) time.Duration {
	return must(rdb.PTTL(context.Background(), key).Result())
}
