//go:build linux

package chaos

import (
	"context"
	"math/rand/v2"
	"time"
)

const ms = time.Millisecond

// dice make the seeded choices of one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

// split returns dice for another goroutine.
func (d dice) split() dice { return newDice(d.Uint64()) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

func pick[T any](d dice, from []T) T { return from[d.IntN(len(from))] }

// deal returns each of cards once, in a random order, before it returns any again.
func deal[T any](d dice, cards []T) func() T {
	var order []int
	return func() T {
		if len(order) == 0 {
			order = d.Perm(len(cards))
		}
		card := cards[order[0]]
		order = order[1:]
		return card
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
