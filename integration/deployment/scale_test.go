package deployment_test

import (
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A load puts n of something on the client, calls peak, and takes them off again.
type load func(t *testing.T, c *keyhold.Client, n int, peak func())

// cost is counted, not timed. Commands include those that scripts run.
type cost struct{ commands, allocated, heap, redisBytes int }

func measure(t *testing.T, server *testenv.Server, run load, n int) (got cost) {
	must(t, server.Admin().FlushAll(t.Context()).Err())
	// A long TTL keeps renewals, whose number depends on the clock, out of the count.
	// So does the number of connections, whose buffers would swamp the heap's figure.
	rdb := testenv.Client(t, server, func(o *redis.UniversalOptions) {
		// The buffers are found by name, since the oldest supported go-redis has none for pipelines.
		for field, value := range reflect.ValueOf(o).Elem().Fields() {
			if strings.HasSuffix(field.Name, "ReadBufferSize") || strings.HasSuffix(field.Name, "WriteBufferSize") {
				value.SetInt(1024)
			}
		}
	})
	c := rig.On(t, rdb, keyhold.WithTTL(time.Hour))
	defer c.Close()
	run(t, c, 2, func() {}) // dials, and loads the script

	var before, during, after runtime.MemStats
	commands := calls(t, server.Servers())
	readLiveHeap(&before)
	run(t, c, n, func() {
		readLiveHeap(&during)
		const sum = `local n = 0
			for _, key in ipairs(redis.call('keys', '*')) do n = n + redis.call('memory', 'usage', key, 'samples', 0) end
			return n`
		var err error
		got.redisBytes, err = server.Admin().Eval(t.Context(), sum, nil).Int()
		must(t, err)
	})
	runtime.ReadMemStats(&after)
	got.commands = calls(t, server.Servers()) - commands
	got.allocated, got.heap = int(after.TotalAlloc-before.TotalAlloc), int(during.HeapAlloc)-int(before.HeapAlloc)
	return got
}

func readLiveHeap(stats *runtime.MemStats) {
	runtime.GC()
	runtime.GC() // a sync.Pool's contents outlive the first
	runtime.ReadMemStats(stats)
}

func holds(build func(c *keyhold.Client, name string) keyhold.Locker) load {
	return func(t *testing.T, c *keyhold.Client, n int, peak func()) {
		_, holds := lockMany(t, n, func(name string) keyhold.Locker { return build(c, name) })
		peak()
		for _, h := range holds {
			must(t, h.Unlock())
		}
	}
}

func members(t *testing.T, c *keyhold.Client, n int, peak func()) {
	locks := make([]keyhold.Locker, n)
	for i := range locks {
		locks[i] = rlock.New(c, strconv.Itoa(i))
	}
	h := rig.Lock(t.Context(), t, multilock.New(locks...))
	peak()
	must(t, h.Unlock())
}

func waiters(kind rig.Kind) load {
	return func(t *testing.T, c *keyhold.Client, n int, peak func()) {
		h := rig.Lock(t.Context(), t, kind.Rival(c, "one"))
		started, done := make(chan struct{}, n), make(chan error, n)
		for range n {
			go func() {
				started <- struct{}{}
				h, err := kind.New(c, "one").Lock(t.Context())
				if err == nil {
					err = h.Unlock()
				}
				done <- err
			}()
		}
		for range n {
			<-started
		}
		// Redis answers in order, so by now it has heard of nearly all.
		_, err := kind.New(c, "one").TryLock(t.Context())
		rig.Is(t, err, keyhold.ErrBusy)
		peak()
		must(t, h.Unlock())
		for range n {
			must(t, rig.Receive(t, "a waiter", done))
		}
	}
}

// It runs alone, since it reads the heap of the whole process.
func TestTenTimesTheLoadCostsTenTimesAsMuch(t *testing.T) {
	const usual = 100
	loads := map[string]load{
		"readers": holds(func(c *keyhold.Client, _ string) keyhold.Locker { return rwlock.New(c, "one").Read() }),
		"permits": holds(func(c *keyhold.Client, _ string) keyhold.Locker { return semaphore.New(c, "one", 10*usual) }),
		"members": members,
	}
	for _, kind := range rig.Kinds {
		loads["names/"+kind.Name] = holds(kind.New)
		loads["waiters/"+kind.Name] = waiters(kind)
	}
	server := testenv.NewServer(t, "--zset-max-ziplist-entries", "0", "--hash-max-ziplist-entries", "0") // one encoding at both sizes
	for name, run := range loads {
		t.Run(name, func(t *testing.T) {
			small, large := measure(t, server, run, usual), measure(t, server, run, 10*usual)
			t.Logf("%d cost %+v, and %d cost %+v", usual, small, 10*usual, large)
			// Quadratic work would be a hundred times as much. The slack allows
			// for the way that groups fall and tables grow.
			for what, c := range map[string]struct{ small, large, noise int }{
				"Redis commands":  {small.commands, large.commands, usual},
				"bytes allocated": {small.allocated, large.allocated, 100 << 10},
				"bytes of heap":   {small.heap, large.heap, 100 << 10},
				"bytes in Redis":  {small.redisBytes, large.redisBytes, 10 << 10},
			} {
				if c.large > 13*(c.small+c.noise) {
					t.Errorf("%s went from %d to %d", what, c.small, c.large)
				}
			}
		})
	}
}
