package swarm

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"time"
)

// dice is the source of every choice. Each part of a plan has dice of its own,
// so a change to how one part is drawn leaves the others of that seed as they were.
type dice struct{ *rand.Rand }

func newDice(seed uint64, part string) dice {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(part)) // a hash cannot fail
	return dice{rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15, hash.Sum64()))}
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

// between draws a duration such that every order of magnitude is as likely. Its
// nanoseconds are random too, which keeps two timers from falling due together.
func (d dice) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), d.Float64()))
}

// frequency says how often one schedule uses a feature. Most features are off in
// any one schedule, which lets the rest meet each other often.
func (d dice) frequency() float64 { return pick(d, 0, 0, 0, 0.15, 0.3, 0.7) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// some returns between 1 and most of the choices, none of them twice.
func some[T any](d dice, most int, choices []T) []T {
	picked := make([]T, 1+d.IntN(min(most, len(choices))))
	for i, j := range d.Perm(len(choices))[:len(picked)] {
		picked[i] = choices[j]
	}
	return picked
}
