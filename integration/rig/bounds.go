package rig

import (
	"cmp"
	"flag"
	"strconv"
	"testing"
	"time"
)

// AtBest fails the test unless one of a few rounds measures at most bound. It is
// for a figure that a busy machine can only make worse, and that the wrong
// mechanism would miss in every round.
func AtBest[T cmp.Ordered](t testing.TB, what string, bound T, round func() T) {
	t.Helper()
	var figures []T
	for range 5 {
		figure := round()
		if figure <= bound {
			return
		}
		figures = append(figures, figure)
	}
	t.Fatalf("%s: got %v, want at most %v", what, figures, bound)
}

// Pending fails the test if a Lock call has returned, or does in the next moment.
func Pending(t testing.TB, outcome <-chan Outcome) {
	t.Helper()
	select {
	case o := <-outcome:
		t.Fatalf("Lock returned early, with error %v", o.Err)
	case <-time.After(150 * time.Millisecond):
	}
}

// Granted fails the test unless a Lock call succeeds within Patience.
func Granted(t testing.TB, outcome <-chan Outcome) Outcome {
	t.Helper()
	o := Receive(t, "the lock", outcome)
	Is(t, o.Err, nil)
	return o
}

// Overlap sets the default of -parallel, for a TestMain whose tests mostly wait.
func Overlap(tests int) {
	if err := flag.Set("test.parallel", strconv.Itoa(tests)); err != nil {
		panic(err)
	}
}
