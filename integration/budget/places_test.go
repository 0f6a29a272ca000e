package budget

import (
	"strconv"
	"testing"

	"github.com/keyhold-go/keyhold/internal/rules"
)

// markEnds returns when the mark of an owner's series lapses.
func (l *lock) markEnds(owner string) int64 {
	return -int64(l.admin.ZScore(l.ctx, l.queue, markOf(owner)).Val())
}

func TestAMarkLastsAsAskedUntilAGrantCutsIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, 0, true, new(meter))
	l := s.lock(rules.FairLock, "l")
	l.do("try", "fair", holder)
	lasts := func(c call, life int64) {
		t.Helper()
		before := s.now()
		s.run(c)
		if from := l.markEnds(newcomer) - life; from < before || from > s.now() {
			t.Fatalf("after %s the mark lasts %d ms, want %d", c.verb, from+life-before, life)
		}
	}
	lasts(l.call("join", "fair", newcomer), 3000)
	for i, verb := range []string{"join", "poll", "swap", "leave"} {
		c := l.call(verb, "fair", newcomer)
		c.b = 60_000 * (i + 1)
		lasts(c, int64(c.b))
	}
	l.do("join", "fair", owner(3, 0))
	lasts(l.call("release", "fair", holder), 3000)
	s.equal("the grant's expiry", s.messages()[0][3], strconv.FormatInt(l.markEnds(newcomer), 10))
}

func TestLeaveGivesUpAPlaceOnlyForAnotherWaiter(t *testing.T) {
	t.Parallel()
	s := newScene(t, 0, true, new(meter))
	l, reader := s.lock(rules.RWLock, "l"), owner(3, 0)
	l.do("try", "read", holder)
	l.wait("write", long, newcomer)
	leave := l.call("leave", "write", newcomer)
	leave.b = long
	s.equal("alone", s.run(leave)[0].status, queued)
	l.wait("read", long, reader)
	s.equal("ahead of a reader", s.run(leave)[0].status, left)
	s.sameOwners("grants", grantsIn(s.messages()), []string{reader})
	s.equal("again", s.run(leave)[0].status, gone)
	s.equal("after a grant", l.do("leave", "read", reader).status, granted)
}
