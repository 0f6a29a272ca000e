package latch_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/latch"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()
	var workers sync.WaitGroup
	defer workers.Wait()

	shards := []string{"eu", "us", "asia"}
	imported := latch.New(kh, "latch:import:42")
	if _, err := imported.TrySetCount(ctx, len(shards), 10*time.Minute); err != nil {
		log.Print(err)
		return
	}
	for _, shard := range shards {
		workers.Go(func() { // in any process
			if _, err := imported.CountDownAs(ctx, shard); err != nil {
				log.Print(err)
			}
		})
	}
	fmt.Println(imported.Wait(ctx))
	fmt.Println(imported.Count(ctx))
	// Output:
	// <nil>
	// 0 <nil>
}
