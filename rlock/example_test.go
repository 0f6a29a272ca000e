package rlock_test

import (
	"context"
	"fmt"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/rlock"
)

func Example() {
	kh, stop := demo.Client(keyhold.WithLabel("checkout-1"))
	defer stop()
	ctx := context.Background()

	mu := rlock.New(kh, "stock:sku-9")
	err := mu.Do(ctx, func(ctx context.Context) error {
		return mu.Do(ctx, func(ctx context.Context) error {
			state, err := mu.Inspect(ctx)
			for _, holder := range state.Holders {
				fmt.Println(holder.Label, "has", holder.Count, "open holds")
			}
			return err
		})
	})
	fmt.Println(err)
	// Output:
	// checkout-1 has 2 open holds
	// <nil>
}
