package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// occupy takes d, to within microseconds. Go's sleeps overshoot by up to a
// millisecond, and spinning throughout would take a core from Redis, so it
// sleeps in the kernel and spins only for the end.
func occupy(d time.Duration) {
	const spin = 150 * time.Microsecond
	end := time.Now().Add(d)
	for left := d; left > 0; left = time.Until(end) {
		if left > spin {
			timeout := unix.NsecToTimeval(int64(left - spin))
			_, _ = unix.Select(0, nil, nil, nil, &timeout) // if interrupted, the loop resumes it
		}
	}
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// patience bounds every wait that is set-up and not measurement.
const patience = time.Minute

// await polls until done reports true, so often that it adds at most a twentieth to the wait.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for began := time.Now(); ; {
		ok, err := done()
		if ok {
			return nil
		}
		if err == nil {
			err = pause(ctx, min(time.Since(began)/20+time.Millisecond, 50*time.Millisecond))
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

// join waits for goroutines whose context has ended.
func join(all *sync.WaitGroup) error {
	done := make(chan struct{})
	go func() {
		all.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("calls were still running %v after their context ended", patience)
	}
}

// timed returns the seconds that f took.
func timed(f func() error) (float64, error) {
	began := time.Now()
	err := f()
	return time.Since(began).Seconds(), err
}
