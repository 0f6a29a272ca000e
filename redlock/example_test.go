package redlock_test

import (
	"context"
	"fmt"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/redlock"
)

func Example() {
	a, stopA := demo.Client()
	defer stopA()
	b, stopB := demo.Client()
	defer stopB()
	c, stopC := demo.Client()
	defer stopC()
	ctx := context.Background()

	payout := redlock.New([]*keyhold.Client{a, b, c}, "payout:2027-01") // a Client for each server
	err := payout.Do(ctx, func(ctx context.Context) error {
		fmt.Println("a majority has stored the fence:", payout.Held(ctx).Fence() > 0)
		return nil
	})
	fmt.Println(err)
	// Output:
	// a majority has stored the fence: true
	// <nil>
}
