package multilock_test

import (
	"context"
	"fmt"

	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	transfer := multilock.New(rlock.New(kh, "account:9"), rlock.New(kh, "account:2"), rwlock.New(kh, "rates").Read())
	err := transfer.Do(ctx, func(ctx context.Context) error {
		for _, part := range transfer.Held(ctx).Parts() {
			fmt.Println(part.Name(), "has a fence:", part.Fence() > 0)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// account:9 has a fence: true
	// account:2 has a fence: true
	// rates has a fence: true
	// <nil>
}
