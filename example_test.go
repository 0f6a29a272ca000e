package keyhold_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/rlock"
)

func saveOrder(ctx context.Context, fence int64) error {
	fmt.Println("saved with a fence:", fence > 0)
	return ctx.Err()
}

func run(ctx context.Context) error {
	rdb, stop := demo.Redis()
	defer stop()

	kh, err := keyhold.New(rdb) // your own go-redis client: single, Sentinel or Cluster
	if err != nil {
		return err
	}
	defer kh.Close()

	mu := rlock.New(kh, "lock:order:42")
	return mu.Do(ctx, func(ctx context.Context) error {
		// ctx ends if the lock is lost, and calls made with it re-enter.
		return saveOrder(ctx, keyhold.FromContext(ctx).Fence())
	}, keyhold.Wait(3*time.Second))
}

func Example() {
	fmt.Println(run(context.Background()))
	// Output:
	// saved with a fence: true
	// <nil>
}

func ExampleHold() {
	kh, stop := demo.Client()
	defer stop()
	ctx, mu := context.Background(), rlock.New(kh, "lock:order:42")

	work := func() error {
		hold, err := mu.Lock(ctx)
		if err != nil {
			return err
		}
		defer hold.Unlock()
		return saveOrder(hold.Context(), hold.Fence())
	}
	fmt.Println(work())
	// Output:
	// saved with a fence: true
	// <nil>
}

func ExampleError() {
	kh, stop := demo.Client()
	defer stop()
	ctx, mu := context.Background(), rlock.New(kh, "report")
	first, _ := mu.Lock(ctx)
	defer first.Unlock()

	_, err := mu.TryLock(ctx)
	if e, ok := errors.AsType[*keyhold.Error](err); ok && errors.Is(err, keyhold.ErrBusy) {
		fmt.Println(e.Name, "is held by the first caller:", e.Holder == first.Owner())
	}
	// Output: report is held by the first caller: true
}

func ExampleDetach() {
	kh, stop := demo.Client()
	defer stop()
	ctx, mu := context.Background(), rlock.New(kh, "account:7")

	err := mu.Do(ctx, func(ctx context.Context) error {
		_, err := mu.TryLock(keyhold.Detach(ctx)) // contends, as any other caller would
		fmt.Println(errors.Is(err, keyhold.ErrBusy))

		return mu.Do(ctx, func(ctx context.Context) error { // re-enters
			fmt.Println("depth", mu.Held(ctx).Depth())
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// true
	// depth 2
	// <nil>
}

func ExampleMinHold() {
	kh, stop := demo.Client()
	defer stop()
	ctx, mu := context.Background(), rlock.New(kh, "nightly-report")

	for range 2 { // two instances whose timers fire a moment apart
		err := mu.Do(ctx, func(context.Context) error {
			fmt.Println("ran")
			return nil
		}, keyhold.Wait(0), keyhold.MinHold(time.Minute))
		if errors.Is(err, keyhold.ErrBusy) {
			fmt.Println("skipped")
		}
	}
	// Output:
	// ran
	// skipped
}

func ExampleLease() {
	kh, stop := demo.Client()
	defer stop()

	err := rlock.New(kh, "import").Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done() // work that takes too long
		return nil
	}, keyhold.Lease(500*time.Millisecond))
	fmt.Println(err)
	// Output: keyhold: hold "import": lock was lost: its time ran out
}

func ExampleClient_Check() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	startUp := func() error {
		report, err := kh.Check(ctx) // err: Redis is unreachable, or refuses the login
		if err != nil {
			return err
		}
		if !report.Safe() {
			return fmt.Errorf("unfit for locks:\n%v", report)
		}
		return nil
	}
	fmt.Println(startUp())
	// Output: <nil>
}
