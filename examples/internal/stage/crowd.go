package stage

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Crowd calls fn for each i below n, in n goroutines that start together. The
// first error cancels the others, and is returned.
func Crowd(ctx context.Context, n int, fn func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	start := make(chan struct{})
	for i := range n {
		group.Go(func() error {
			<-start
			return fn(ctx, i)
		})
	}
	close(start)
	return group.Wait()
}
