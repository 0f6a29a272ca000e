// Flashsale sells limited stock to a crowd through several service instances,
// first without a lock and then with one. It fails if the locked sale oversells.
//
//	go run ./examples/flashsale [-redis URL]
package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/rlock"
)

const (
	instances = 4
	buyers    = 1000
	stock     = 100
	payment   = 2 * time.Millisecond // between seeing a unit and taking it
)

func main() { stage.Main("flashsale", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	fmt.Fprintf(out, "%d buyers want %d units, through %d instances.\n", buyers, stock, instances)
	unlocked, err := sell(ctx, env, buy)
	if err != nil {
		return err
	}
	unlocked.print(out, "Without the lock")
	locked, err := sell(ctx, env, buyLocked)
	if err != nil {
		return err
	}
	locked.print(out, "With the lock")
	if locked.sold != stock || locked.left != 0 {
		return fmt.Errorf("the locked sale sold %d of %d units and left %d", locked.sold, stock, locked.left)
	}
	return nil
}

// A checkout serves one buyer, and reports whether a unit was sold.
type checkout func(ctx context.Context, in stage.Instance, stockKey string) (bool, error)

// buy reads, decides and writes. Two buyers who read the same number both get a unit.
func buy(ctx context.Context, in stage.Instance, stockKey string) (bool, error) {
	left, err := in.Redis.Get(ctx, stockKey).Int()
	if err != nil || left <= 0 {
		return false, err
	}
	time.Sleep(payment)
	err = in.Redis.Set(ctx, stockKey, left-1, 0).Err()
	return err == nil, err
}

// buyLocked is the same code under a lock.
func buyLocked(ctx context.Context, in stage.Instance, stockKey string) (sold bool, err error) {
	err = rlock.New(in.Keyhold, "lock:stock").Do(ctx, func(ctx context.Context) error {
		sold, err = buy(ctx, in, stockKey)
		return err
	})
	return sold, err
}

// A sale is how one run went.
type sale struct {
	sold, left int
	waits      []time.Duration // each buyer's, for an answer; sorted
}

func sell(ctx context.Context, env *stage.Env, serve checkout) (sale, error) {
	shops, err := env.Instances(instances)
	if err != nil {
		return sale{}, err
	}
	stockKey := env.Key("stock")
	if err := env.Redis.Set(ctx, stockKey, stock, 0).Err(); err != nil {
		return sale{}, err
	}
	var sold atomic.Int64
	waits := make([]time.Duration, buyers)
	err = stage.Crowd(ctx, buyers, func(ctx context.Context, i int) error {
		began := time.Now()
		got, err := serve(ctx, shops[i%instances], stockKey)
		if waits[i] = time.Since(began); got {
			sold.Add(1)
		}
		return err
	})
	if err != nil {
		return sale{}, err
	}
	slices.Sort(waits)
	left, err := env.Redis.Get(ctx, stockKey).Int()
	return sale{sold: int(sold.Load()), left: left, waits: waits}, err
}

func (s sale) oversold() int { return max(s.sold-stock, 0) }

func (s sale) print(out io.Writer, title string) {
	wait := func(percentile int) time.Duration {
		return s.waits[(len(s.waits)-1)*percentile/100].Round(time.Millisecond)
	}
	fmt.Fprintf(out, "\n%s\n  sold: %d\n  oversold: %d\n  wait: p50 %v, p90 %v, p99 %v, max %v\n",
		title, s.sold, s.oversold(), wait(50), wait(90), wait(99), wait(100))
}
