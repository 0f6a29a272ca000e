package redisson

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// watchdogTimeout is Redisson's default lease. It is longer than rig.Patience,
// so a stand-in that gets a lock in time was woken by a message.
const watchdogTimeout = 30 * time.Second

//go:embed standin.lua
var standinLua string

var standinScript = redis.NewScript(standinLua)

// A java is one thread of a Redisson client, on one lock. It renews only when told to.
type java struct {
	t       *testing.T
	rdb     redis.UniversalClient
	name    string
	kind    string // lock, fair, read or write
	owner   string
	lease   time.Duration
	sharded bool
	naps    *atomic.Int32 // how often it has gone to sleep, subscribed
}

func newJava(t *testing.T, d testenv.Deployment, kind, name string) java {
	j := java{
		t: t, rdb: testenv.Client(t, d), name: name, kind: kind,
		owner: uuid.NewString() + ":57", lease: watchdogTimeout, naps: new(atomic.Int32),
	}
	if _, cluster := j.rdb.(*redis.ClusterClient); cluster {
		j.sharded = j.rdb.PubSubShardNumSub(t.Context()).Err() == nil
	}
	return j
}

// writing returns the same thread on the write side of its read-write lock.
func (j java) writing() java {
	j.kind = "write"
	return j
}

func (j java) tagged() string {
	if strings.Contains(j.name, "{") {
		return j.name
	}
	return "{" + j.name + "}"
}

func (j java) channel() string {
	if j.kind == "read" || j.kind == "write" {
		return "redisson_rwlock:" + j.tagged()
	}
	return "redisson_lock__channel:" + j.tagged()
}

func (j java) run(ctx context.Context, operation string) (int64, error) {
	publish := "publish"
	if j.sharded {
		publish = "spublish"
	}
	keys := []string{j.name, j.channel(), "redisson_lock_queue:" + j.tagged(), "redisson_lock_timeout:" + j.tagged()}
	return standinScript.Run(ctx, j.rdb, keys,
		j.kind+"_"+operation, j.owner, publish, j.tagged(), j.lease.Milliseconds(), time.Now().UnixMilli()).Int64()
}

// must fails the test unless the operation finds what it acts on.
func (j java) must(operation string) {
	j.t.Helper()
	if found, err := j.run(j.t.Context(), operation); err != nil || found != 1 {
		j.t.Fatalf("the stand-in's %s %s returned %d, %v", j.kind, operation, found, err)
	}
}

// tries fails the test unless one attempt has the given outcome.
func (j java) tries(want bool) {
	j.t.Helper()
	_, err := j.run(j.t.Context(), "acquire")
	if got := errors.Is(err, redis.Nil); got != want || !got && err != nil {
		j.t.Fatalf("the stand-in's %s acquire: got %v (%v), want %v", j.kind, got, err, want)
	}
}

func (j java) subscribe(ctx context.Context) (*redis.PubSub, error) {
	channel, subscribe := j.channel(), j.rdb.Subscribe
	if j.kind == "fair" {
		channel += ":" + j.owner
	}
	if j.sharded {
		subscribe = j.rdb.SSubscribe
	}
	subscription := subscribe(ctx, channel)
	if _, err := subscription.ReceiveTimeout(ctx, rig.Patience); err != nil {
		return nil, errors.Join(err, subscription.Close())
	}
	return subscription, nil
}

// lock tries, subscribes, and then sleeps between tries until a message or the
// end of the lease in its way.
func (j java) lock(ctx context.Context) error {
	var messages <-chan *redis.Message
	for {
		sleep, err := j.run(ctx, "acquire")
		if errors.Is(err, redis.Nil) {
			return nil
		} else if err != nil {
			return err
		}
		if messages == nil {
			subscription, err := j.subscribe(ctx)
			if err != nil {
				return err
			}
			defer subscription.Close()
			messages = subscription.Channel()
			continue
		}
		j.naps.Add(1)
		select {
		case <-messages:
		case <-time.After(time.Duration(sleep) * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// waits returns once the stand-in sleeps behind a holder. The function that it
// returns waits for it to have the lock.
func (j java) waits() (entered func()) {
	j.t.Helper()
	before, result := j.naps.Load(), make(chan error, 1)
	go func() { result <- j.lock(j.t.Context()) }()
	rig.Eventually(j.t, "the stand-in waits", func() bool { return j.naps.Load() > before })
	return func() {
		j.t.Helper()
		rig.Is(j.t, rig.Receive(j.t, "the stand-in to be let in", result), nil)
	}
}
