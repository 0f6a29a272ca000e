package redisson

import (
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

func TestMain(m *testing.M) {
	rig.Overlap(8)
	os.Exit(testenv.Main(m))
}

// A scene is one name that Go and Java both use.
type scene struct {
	*testing.T
	d    testenv.Deployment
	rdb  redis.UniversalClient
	name string
}

func newScene(t *testing.T, topology testenv.Topology) scene {
	t.Parallel()
	d := testenv.Shared(t, topology)
	return scene{t, d, testenv.Client(t, d), rig.Name()}
}

func (s scene) java(kind string) java { return newJava(s.T, s.d, kind, s.name) }

// ours returns keyhold's lock of the stand-in's kind, on a new client.
func (s scene) ours(kind string, opts ...keyhold.ClientOption) keyhold.Locker {
	return s.oursOn(rig.Client(s, s.d, opts...), kind)
}

func (s scene) oursOn(c *keyhold.Client, kind string) keyhold.Locker {
	return map[string]keyhold.Locker{
		"lock": rlock.New(c, s.name), "fair": fairlock.New(c, s.name),
		"read": rwlock.New(c, s.name).Read(), "write": rwlock.New(c, s.name).Write(),
	}[kind]
}

func (s scene) lock(l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	s.Helper()
	return rig.Lock(s.Context(), s, l, opts...)
}

func (s scene) unlock(holds ...*keyhold.Hold) {
	s.Helper()
	for _, h := range holds {
		rig.Is(s, h.Unlock(), nil)
	}
}

func (s scene) busy(l keyhold.Locker) {
	s.Helper()
	_, err := l.TryLock(s.Context())
	rig.Is(s, err, keyhold.ErrBusy)
}

func (s scene) inspect(kind string) keyhold.State {
	s.Helper()
	c := rig.On(s, s.rdb)
	inspect := rlock.New(c, s.name).Inspect
	if kind == "read" || kind == "write" {
		inspect = rwlock.New(c, s.name).Inspect
	}
	state, err := inspect(s.Context())
	rig.Is(s, err, nil)
	return state
}

// enqueue calls Lock in the background, and returns once the queue has grown.
func (s scene) enqueue(kind string, l keyhold.Locker) <-chan rig.Outcome {
	s.Helper()
	before := len(s.inspect(kind).Waiters)
	outcome := rig.Go(s.Context(), l)
	rig.Eventually(s, "keyhold is queued", func() bool { return len(s.inspect(kind).Waiters) > before })
	return outcome
}

func (s scene) granted(outcome <-chan rig.Outcome) *keyhold.Hold {
	s.Helper()
	o := rig.Receive(s, "keyhold to be let in", outcome)
	rig.Is(s, o.Err, nil)
	return o.Hold
}

func (s scene) timeLeft() time.Duration {
	s.Helper()
	left, err := s.rdb.PTTL(s.Context(), s.name).Result()
	rig.Is(s, err, nil)
	return left
}

// A pair is two kinds that exclude each other: one taken by each language.
type pair struct{ ours, java string }

var (
	announced = []pair{{"lock", "lock"}, {"write", "write"}, {"write", "read"}, {"read", "write"}}
	allPairs  = append([]pair{{"fair", "fair"}}, announced...)
)

// eachPair runs test on a single server and on a cluster.
func eachPair(t *testing.T, pairs []pair, test func(scene, pair)) {
	t.Parallel()
	for _, topology := range []testenv.Topology{testenv.SingleTopology, testenv.ClusterTopology} {
		for _, p := range pairs {
			t.Run(string(topology)+"/our "+p.ours+", Java's "+p.java, func(t *testing.T) { test(newScene(t, topology), p) })
		}
	}
}
