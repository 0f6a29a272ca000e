package main

import "context"

const handedPings = libPing + ", handed off"

// twoPings is the least that a cycle of two round trips can take.
var twoPings = contender{libPing, libPing, func(r route, undo *closers) (cycle, error) {
	rdb := r.dial(undo, 0)[0]
	return twice(func(ctx context.Context) error { return rdb.Ping(ctx).Err() }), nil
}}

// twoHandedPings is that least for a caller who must be free to return while
// go-redis waits for a reply, and so has another goroutine do the waiting.
var twoHandedPings = contender{libPing, handedPings, func(r route, undo *closers) (cycle, error) {
	rdb, asked, answered := r.dial(undo, 0)[0], make(chan context.Context, 1), make(chan error, 1)
	undo.add(func() { close(asked) })
	go func() {
		for ctx := range asked {
			answered <- rdb.Ping(ctx).Err()
		}
	}()
	return twice(func(ctx context.Context) error {
		asked <- ctx
		return <-answered
	}), nil
}}

func twice(trip func(context.Context) error) cycle {
	return func(ctx context.Context, _ string, work func()) error {
		if err := trip(ctx); err != nil {
			return err
		}
		work()
		return trip(ctx)
	}
}
