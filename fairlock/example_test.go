package fairlock_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/demo"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	mu := fairlock.New(kh, "tickets:show-12")
	hold, _ := mu.Lock(ctx)
	var buyers sync.WaitGroup
	for i := range 3 {
		buyers.Go(func() {
			_ = mu.Do(ctx, func(context.Context) error {
				fmt.Println("buyer", i)
				return nil
			})
		})
		waitForQueue(mu, i+1)
	}
	_ = hold.Unlock()
	buyers.Wait()
	// Output:
	// buyer 0
	// buyer 1
	// buyer 2
}

func waitForQueue(mu *fairlock.Mutex, length int) {
	for {
		if state, err := mu.Inspect(context.Background()); err != nil || len(state.Waiters) == length {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
