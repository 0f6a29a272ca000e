package semaphore_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/semaphore"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	exports := semaphore.New(kh, "exports", 4)
	large, _ := exports.Weight(3).Lock(ctx)
	defer large.Unlock()
	small, _ := exports.Lock(ctx) // one permit
	defer small.Unlock()

	_, err := exports.TryLock(ctx)
	fmt.Println("full:", errors.Is(err, keyhold.ErrBusy))

	_ = exports.SetPermits(ctx, 8) // for every client, at once
	more, err := exports.TryLock(ctx)
	defer more.Unlock()
	fmt.Println("after resizing:", err)
	// Output:
	// full: true
	// after resizing: <nil>
}
