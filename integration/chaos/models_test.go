//go:build linux

package chaos

import (
	"fmt"
	"slices"
	"testing"
)

// holding is a span that was granted at once.
func holding(c claim, fence int64, from, to instant) *span {
	c.Fence = fence
	return &span{ID: fmt.Sprint(int64(from)), Kind: c.Lock.kind(), Claims: []claim{c}, Called: from - 1, From: from, To: to}
}

func (s *span) calledAt(at instant) *span {
	s.Called = at
	return s
}

func (s *span) continuing(id string) *span {
	s.Continues = id
	return s
}

func (s *span) and(c claim, fence int64) *span {
	c.Fence = fence
	s.Kind, s.Claims = multilockKind, append(s.Claims, c)
	return s
}

func TestModels(t *testing.T) {
	mutex, fair, red := hot.lock(rlockKind).whole(), hot.lock(fairlockKind).whole(), hot.lock(redlockKind).whole()
	write, read := hot.lock(rwlockKind).whole(), claim{Lock: hot.lock(rwlockKind), Read: true}
	weight := func(n int) claim { return claim{Lock: hot.lock(semaphoreKind), Weight: n} }
	for _, test := range []struct {
		name  string
		want  breach
		spans []*span
	}{
		{"one after another", "", []*span{holding(mutex, 1, 10, 20), holding(mutex, 2, 21, 30).calledAt(0)}},
		{"seen only once", "", []*span{holding(mutex, 1, 10, 10), holding(mutex, 2, 20, 20)}},
		{"two names", "", []*span{holding(mutex, 2, 10, 20), holding(fair, 1, 15, 30)}},
		{"rlock twice", doubleHold, []*span{holding(mutex, 1, 10, 20), holding(mutex, 2, 19, 30)}},
		{"fairlock twice", doubleHold, []*span{holding(fair, 1, 10, 40), holding(fair, 2, 20, 20)}},
		{"redlock twice", doubleHold, []*span{holding(red, 1, 10, 20), holding(red, 2, 15, 30).calledAt(0)}},
		{"fence falls", fallingFence, []*span{holding(mutex, 2, 10, 20), holding(mutex, 1, 30, 40).calledAt(0)}},
		{"fence repeats", fallingFence, []*span{holding(mutex, 1, 10, 20), holding(mutex, 1, 30, 40)}},
		{"fence of 0", fallingFence, []*span{holding(mutex, 0, 10, 20)}},
		{"fence too large", fallingFence, []*span{holding(mutex, 1<<53, 10, 20)}},

		{"readers together", "", []*span{holding(read, 1, 10, 30), holding(read, 2, 20, 40)}},
		{"readers return out of order", "", []*span{holding(read, 2, 10, 30), holding(read, 1, 20, 40).calledAt(5)}},
		{"later reader has a lower fence", fallingFence, []*span{holding(read, 2, 10, 30), holding(read, 1, 20, 40)}},
		{"writer joins a reader", doubleHold, []*span{holding(read, 1, 10, 30), holding(write, 2, 20, 40)}},
		{"reader joins a writer", doubleHold, []*span{holding(write, 1, 10, 30), holding(read, 2, 20, 40)}},
		{"two writers", doubleHold, []*span{holding(write, 1, 10, 30), holding(write, 2, 20, 40)}},
		{"reader joins a downgrade", "", []*span{
			holding(write, 1, 10, 20), holding(read, 1, 40, 50).continuing("10").calledAt(21), holding(read, 2, 30, 60),
		}},
		{"writer in the gap of a downgrade", doubleHold, []*span{
			holding(write, 1, 10, 20), holding(read, 1, 40, 50).continuing("10").calledAt(21), holding(write, 2, 30, 35),
		}},
		{"downgrade changes the fence", fallingFence, []*span{holding(write, 1, 10, 20), holding(read, 2, 30, 40).continuing("10")}},

		{"all permits", "", []*span{holding(weight(3), 1, 10, 30), holding(weight(1), 2, 20, 50), holding(weight(3), 3, 40, 60)}},
		{"a permit too many", doubleHold, []*span{holding(weight(2), 1, 10, 50), holding(weight(2), 2, 20, 50), holding(weight(1), 3, 30, 40)}},

		{"member of a multi-lock twice", doubleHold, []*span{holding(mutex, 1, 10, 30).and(fair, 1), holding(fair, 2, 20, 40)}},
		{"member's fence falls", fallingFence, []*span{holding(fair, 5, 10, 20), holding(mutex, 9, 30, 40).and(fair, 4)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var got breach
			found := checkSpans(test.spans)
			for _, v := range found {
				got += v.breach
			}
			if got != test.want {
				t.Fatalf("got %v, want %q", found, test.want)
			}
		})
	}
}

func TestProgressIsWantedOfEveryKind(t *testing.T) {
	var spans []*span
	for i, k := range kinds {
		spans = append(spans, &span{Kind: k, From: instant(i)})
	}
	last := instant(len(kinds) - 1)
	got := []int{len(checkProgress(spans, 0, last)), len(checkProgress(spans, 1, last)), len(checkProgress(spans, 1, last-1))}
	if want := []int{0, 1, 2}; !slices.Equal(got, want) {
		t.Fatalf("got %v violations, want %v", got, want)
	}
}
