package deployment_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

func invalid(t *testing.T, l keyhold.Locker, word string, opts ...keyhold.Option) {
	t.Helper()
	err := rig.Receive(t, "Lock to fail", rig.Go(t.Context(), l, opts...)).Err
	rig.Is(t, err, keyhold.ErrInvalid)
	says(t, err.Error(), word)
	if len(err.Error()) > 1000 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}

func TestPastALimitNothingIsSent(t *testing.T) {
	t.Parallel()
	rdb, proxy := testenv.ProxiedClient(t, testenv.Shared(t, testenv.SingleTopology))
	c, sent := rig.On(t, rdb), proxy.Count(faultproxy.Any())
	eachKind(t, func(t *testing.T, kind rig.Kind) {
		invalid(t, kind.New(c, ""), "empty")
		invalid(t, kind.New(c, strings.Repeat("n", 4097)), "4096")
		invalid(t, kind.New(c, strings.Repeat("n", 10<<20)), "4096")
		invalid(t, kind.New(c, "name"), "10ms", keyhold.Lease(30))
		invalid(t, kind.New(c, "name"), "10ms", keyhold.Lease(10*time.Millisecond-1))
		invalid(t, kind.New(c, "name"), "10ms", keyhold.MaxHold(10*time.Millisecond-1))
	})
	one := keyhold.Locker(rlock.New(c, "name"))
	half := multilock.New(slices.Repeat([]keyhold.Locker{one}, 50_000)...)
	invalid(t, multilock.New(), "at least one")
	invalid(t, multilock.New(slices.Repeat([]keyhold.Locker{one}, 100_001)...), "100000")
	invalid(t, multilock.New(half, half, one), "100000")
	invalid(t, multilock.New(one, rlock.New(c, "")), "empty")
	invalid(t, semaphore.New(c, "name", 0), "permits")
	invalid(t, semaphore.New(c, "name", 3).Weight(0), "weight")
	invalid(t, semaphore.New(c, "name", 3).Weight(-1), "weight")
	invalid(t, redlock.New(nil, "name"), "at least one")
	invalid(t, redlock.New([]*keyhold.Client{c, c}, "name"), "distinct")
	invalid(t, redlock.New([]*keyhold.Client{c, c, c}, "name"), "distinct")
	invalid(t, redlock.New([]*keyhold.Client{c, nil}, "name"), "nil")
	invalid(t, redlock.New([]*keyhold.Client{c, rig.On(t, rdb)}, "name"), "distinct")

	for word, opt := range map[string]keyhold.ClientOption{
		"10ms":       keyhold.WithTTL(10*time.Millisecond - 1),
		`"app{"`:     keyhold.WithPrefix("app{"),
		`"}app{"`:    keyhold.WithPrefix("}app{"),
		`"}app"`:     keyhold.WithPrefix("}app"),
		":write":     keyhold.WithLabel("host:write"),
		"fewer than": keyhold.WithReplicaAcks(-1),
	} {
		_, err := keyhold.New(rdb, opt)
		rig.Is(t, err, keyhold.ErrInvalid)
		says(t, err.Error(), word)
	}
	rig.On(t, rdb, keyhold.WithTTL(10*time.Millisecond)) // the least that is accepted
	if sent.Fired() > 0 {
		t.Errorf("Redis was sent %v", sent.Commands())
	}
}

func TestRingIsRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": testenv.Shared(t, testenv.SingleTopology).Servers()[0].Addr()}})
	defer ring.Close()
	for _, rdb := range []redis.UniversalClient{ring, struct{ *redis.Ring }{ring}} {
		_, err := keyhold.New(rdb)
		rig.Is(t, err, keyhold.ErrInvalid)
		says(t, err.Error(), "redis.Ring", "redlock")
	}
}

func TestAtALimitLocksWork(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), testenv.Shared(t, testenv.ClusterTopology)
	holder, rival := rig.Client(t, d), rig.Client(t, d)
	eachKind(t, func(t *testing.T, kind rig.Kind) {
		name, length := rig.Name(), 4096
		if kind.Name == "multilock" {
			length -= len(":second")
		}
		c := take(t, kind, name+strings.Repeat("n", length-len(name)), holder, rival)
		c.queue(t)
		c.handOver(t)
	})
	sem := semaphore.New(holder, rig.Name(), 3)
	must(t, rig.Lock(ctx, t, sem.Weight(3)).Unlock())
	invalid(t, sem.Weight(4), "above the 3 permits") // only Redis knows whether a limit is stored

	h := rig.Lock(ctx, t, multilock.New(slices.Repeat([]keyhold.Locker{rlock.New(holder, rig.Name())}, 100_000)...))
	if len(h.Parts()) != 100_000 {
		t.Errorf("the hold has %d parts", len(h.Parts()))
	}
	must(t, h.Unlock())
}
