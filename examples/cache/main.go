// Cache sends a thousand readers to an empty cache, and then refreshes it while
// more are reading. It fails unless the misses caused one load between them, and
// every reader saw one whole version.
//
//	go run ./examples/cache [-redis URL]
package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
)

const (
	instances = 4
	stampede  = 1000
	readers   = 8 // during the refreshes
	refreshes = 3
	rowCount  = 20
	query     = 50 * time.Millisecond
)

func main() { stage.Main("cache", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	s, err := newSite(env)
	if err != nil {
		return err
	}
	if err := s.rush(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d readers come to an empty cache.\n  misses: %d\n  loads: %d\n", stampede, s.misses.Load(), s.loads.Load())
	if loads := s.loads.Load(); loads != 1 {
		return fmt.Errorf("the misses caused %d loads", loads)
	}
	if err := s.churn(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d readers go on through %d refreshes.\n  reads: %d\n  torn reads: %d\n", readers, refreshes, s.reads.Load()-stampede, s.torn.Load())
	if torn := s.torn.Load(); torn != 0 {
		return fmt.Errorf("%d readers saw part of a version", torn)
	}
	return nil
}

// A site is the instances, and what they have counted between them.
type site struct {
	caches                     []*cache
	loads, reads, misses, torn atomic.Int64
}

func newSite(env *stage.Env) (*site, error) {
	s := new(site)
	started, err := env.Instances(instances)
	for _, in := range started {
		s.caches = append(s.caches, &cache{Instance: in, key: env.Key("prices"), load: s.load})
	}
	return s, err
}

func (s *site) load() []string {
	time.Sleep(query)
	return slices.Repeat([]string{"version " + strconv.FormatInt(s.loads.Add(1), 10)}, rowCount)
}

func (s *site) visit(ctx context.Context, reader int) error {
	rows, missed, err := s.caches[reader%instances].get(ctx)
	if err != nil {
		return err
	}
	if s.reads.Add(1); missed {
		s.misses.Add(1)
	}
	if len(rows) != rowCount || rows[0] != rows[rowCount-1] {
		s.torn.Add(1)
	}
	return nil
}

func (s *site) rush(ctx context.Context) error { return stage.Crowd(ctx, stampede, s.visit) }

func (s *site) churn(ctx context.Context) error {
	var refreshed atomic.Bool
	return stage.Crowd(ctx, readers+1, func(ctx context.Context, i int) (err error) {
		if i == readers {
			defer refreshed.Store(true)
			for n := 0; n < refreshes && err == nil; n++ {
				err = s.caches[n%instances].refresh(ctx)
			}
			return err
		}
		for more := true; more; more = err == nil && !refreshed.Load() {
			err = s.visit(ctx, i)
		}
		return err
	})
}
