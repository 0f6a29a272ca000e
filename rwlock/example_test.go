package rwlock_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/rwlock"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	prices := rwlock.New(kh, "prices")
	write, _ := prices.Write().Lock(ctx)
	read, _ := prices.Downgrade(write) // no writer gets in between
	defer read.Unlock()

	other, err := prices.Read().TryLock(ctx)
	defer other.Unlock()
	fmt.Println("second reader:", err)

	_, err = prices.Write().TryLock(ctx)
	fmt.Println("writer is kept out:", errors.Is(err, keyhold.ErrBusy))
	_, err = prices.Write().Lock(read.Context())
	fmt.Println("upgrade is refused:", errors.Is(err, rwlock.ErrUpgrade))
	// Output:
	// second reader: <nil>
	// writer is kept out: true
	// upgrade is refused: true
}
