// Stock sells without overselling in three ways, and prints their throughput: a
// lock, a WATCH transaction, and one Lua script. When the data is in Redis
// itself, the script is the one to use.
//
//	go run ./examples/stock [-redis URL]
package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
)

const (
	instances = 4
	workers   = 16
	units     = 200
	orders    = 250
	requests  = 2 * orders // each order is sent twice
)

var ways = []struct {
	name string
	take way
}{{"lock", shelf.withLock}, {"WATCH", shelf.withWatch}, {"Lua", shelf.withScript}}

func main() { stage.Main("stock", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	fmt.Fprintf(out, "%d orders, each sent twice, want %d units.\n\n%-6s %5s %5s %11s\n", orders, units, "", "sold", "left", "requests/s")
	for _, w := range ways {
		s, err := sell(ctx, env, w.take)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-6s %5d %5d %11.0f\n", w.name, s.sold, s.left, requests/s.took.Seconds())
		if s.sold != units || s.left != 0 || s.contradicted != 0 {
			return fmt.Errorf("%s sold %d of %d, left %d, and gave %d orders two answers", w.name, s.sold, units, s.left, s.contradicted)
		}
	}
	if env.Embedded {
		fmt.Fprintln(out, "\nThe embedded server compiles each script anew. For figures that mean something, use -redis.")
	}
	return nil
}

type sale struct {
	sold, left   int
	contradicted int // orders whose two requests got different answers
	took         time.Duration
}

func sell(ctx context.Context, env *stage.Env, take way) (result sale, err error) {
	shops, err := env.Instances(instances)
	if err != nil {
		return result, err
	}
	s := shelf{stock: env.Key("{item}:stock"), orders: env.Key("{item}:orders")}
	if err := env.Redis.Del(ctx, s.orders).Err(); err != nil {
		return result, err
	}
	if err := env.Redis.Set(ctx, s.stock, units, 0).Err(); err != nil {
		return result, err
	}
	var (
		next    atomic.Int64
		answers [requests]bool
	)
	began := time.Now()
	err = stage.Crowd(ctx, workers, func(ctx context.Context, worker int) (err error) {
		for i := next.Add(1) - 1; i < requests && err == nil; i = next.Add(1) - 1 {
			answers[i], err = take(s, ctx, shops[worker%instances], strconv.FormatInt(i/2, 10))
		}
		return err
	})
	if result.took = time.Since(began); err != nil {
		return result, err
	}
	for order := range orders {
		if answers[2*order] != answers[2*order+1] {
			result.contradicted++
		} else if answers[2*order] {
			result.sold++
		}
	}
	result.left, err = env.Redis.Get(ctx, s.stock).Int()
	return result, err
}
