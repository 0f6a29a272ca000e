package behaviour

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// goroutinesReturn gives two interludes: the first notes which goroutines there
// are, and the second checks that there are no others.
func goroutinesReturn(t *testing.T) (note, check func()) {
	var baseline goleak.Option
	return func() { baseline = goleak.IgnoreCurrent() }, func() {
		if err := rig.Leaks(baseline); err != nil {
			t.Error(err)
		}
	}
}

// onlyCountersStay waits until nothing mentions the name but fence counters, and
// checks on the way that every key expires.
func (w *world) onlyCountersStay() {
	w.Helper()
	w.until("only fence counters are left", func() bool {
		keys := w.keys()
		maps.DeleteFunc(keys, func(key string, left time.Duration) bool {
			if left < 0 {
				w.Fatalf("key %q never expires", key)
			}
			return strings.HasSuffix(key, "}:fence")
		})
		if len(keys) > 0 {
			time.Sleep(500 * time.Millisecond) // listing keys is costly
		}
		return len(keys) == 0
	})
}

// round takes the lock to some depth and releases it, unless it is cancelled first.
func (w *world) round(ctx context.Context, l keyhold.Locker, depth int) error {
	if depth == 0 {
		return nil
	}
	return l.Do(ctx, func(ctx context.Context) error { return w.round(ctx, l, depth-1) })
}

// churn plays rounds of depth 1 to 3, and may cancel every second one at any point.
func (w *world) churn(l keyhold.Locker, rounds int) error {
	for i := range rounds {
		depth, patience := 1, rig.Patience
		if w.reenters {
			depth += i % 3
		}
		if i%2 == 0 {
			patience = rand.N(5 * time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(w.ctx, patience)
		err := w.round(ctx, l, depth)
		cancel()
		if err != nil && (patience == rig.Patience || !errors.Is(err, context.DeadlineExceeded)) {
			return err
		}
	}
	return nil
}

func TestChurnLeavesNoKeyNoTrafficAndNoGoroutine(t *testing.T) {
	const lease, goroutines, rounds = 6 * time.Second, 4, 30
	note, check := goroutinesReturn(t)
	alone(t, all, func(w *world, meet func()) {
		p := w.process(keyhold.WithTTL(lease))
		w.is(w.round(w.ctx, p.mu, 1), nil)
		w.freed()
		meet()
		labour(func() {
			var group errgroup.Group
			for g := range goroutines {
				group.Go(func() error { return w.churn(p.named(fmt.Sprint(w.name, ":", g/2)), rounds) })
			}
			w.is(group.Wait(), nil)
		})
		w.fallsSilent(p, lease/2)
		w.onlyCountersStay()
		w.until("the subscription is closed", func() bool { return p.proxy.Subscribers() == 0 })
		p.proxy.Cut() // the proxy has goroutines for each pooled connection
		meet()
	}, note, check)
}

func TestAbandonedNamesExpire(t *testing.T) {
	const lease, names, contended = 5 * time.Second, 340, 10
	alone(t, all, func(w *world, _ func()) {
		opts := []keyhold.ClientOption{keyhold.WithTTL(lease), keyhold.WithPrefix(w.name + ":")}
		p, waiting := w.process(opts...), w.process(opts...)
		labour(func() {
			var group errgroup.Group
			group.SetLimit(32)
			for i := range names {
				group.Go(func() error {
					_, err := p.named(fmt.Sprint(i)).Lock(w.ctx)
					return err
				})
			}
			w.is(group.Wait(), nil)
			asked := waiting.executed(acquiring...)
			for i := range contended {
				rig.Go(w.ctx, waiting.rivalOf(fmt.Sprint(i)))
			}
			rig.Fired(w, asked, 1)
			waiting.proxy.On(faultproxy.Script(), faultproxy.Fail("NOPERM it may not clean up"))
			waiting.close()
			p.close()
			if keys := w.keys(); len(keys) < names {
				w.Fatalf("only %d keys to begin with", len(keys))
			}
		})
		w.onlyCountersStay()
	})
}

func TestRenewalAndUnlockWorkOnAFullServer(t *testing.T) {
	limit := func(bytes string) func() {
		return func() {
			onEveryPrimary(t, func(rdb *redis.Client) error { return rdb.ConfigSet(t.Context(), "maxmemory", bytes).Err() })
		}
	}
	alone(t, all, func(w *world, meet func()) {
		const lease = 3 * time.Second
		p := w.process(keyhold.WithTTL(lease))
		holds := []*keyhold.Hold{w.lock(p.mu)}
		w.settled()
		if w.reenters {
			holds = []*keyhold.Hold{w.reenter(holds[0], p.mu), holds[0]}
		}
		meet()
		if err := w.nodes[0].rdb.Set(w.ctx, rig.Name(), "", time.Second).Err(); !redis.IsOOMError(err) {
			w.Fatalf("the server is not full: %v", err)
		}
		time.Sleep(lease + lease/10)
		w.unlock(holds...)
		w.freed()
	}, limit("1"))
	limit("0")()
}
