package transport

import (
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
)

func TestAGroupIsSharedOutByPriority(t *testing.T) {
	type counts = map[Priority]int
	for name, c := range map[string]struct{ queued, want counts }{
		"late renewals take all that they need": {counts{Lapsing: 30, Overdue: 500, Passing: 500, Fresh: 500}, counts{Lapsing: 30, Overdue: 98}},
		"the rest do not starve":                {counts{Overdue: 48, Renewal: 500, Passing: 500, Fresh: 500, Background: 500}, counts{Overdue: 48, Renewal: 50, Passing: 10, Fresh: 10, Background: 10}},
		"an unused share is not kept":           {counts{Fresh: 500, Background: 3}, counts{Fresh: 125, Background: 3}},
		"polls fill what is left":               {counts{Fresh: 1, Background: 500}, counts{Fresh: 1, Background: 127}},
	} {
		var q queue
		for _, p := range slices.Sorted(maps.Keys(c.queued)) {
			for range c.queued[p] {
				q.push(&Call{Priority: p})
			}
		}
		got := counts{}
		group, _ := q.take(128, Background, 0, 0)
		for _, call := range group {
			got[call.Priority]++
		}
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: the group has %v, want %v", name, got, c.want)
		}
	}
}

func TestCallsExpireOnlyBehindABacklog(t *testing.T) {
	const now, roundTrip = time.Minute, time.Second
	late, patient := &Call{Expires: now + roundTrip - 1}, &Call{}
	timely, recent := &Call{Expires: now + roundTrip}, &Call{Expires: now + roundTrip/2, queuedAt: now}
	for room, want := range map[int]struct{ group, expired []*Call }{
		3: {[]*Call{recent, patient, timely}, []*Call{late}},
		4: {[]*Call{late, recent, patient, timely}, nil},
	} {
		var q queue
		for _, c := range []*Call{late, recent, patient, timely} {
			q.push(c)
		}
		if group, expired := q.take(room, Background, now, roundTrip); !slices.Equal(group, want.group) || !slices.Equal(expired, want.expired) {
			t.Errorf("with room for %d, %d calls are sent and %d expire", room, len(group), len(expired))
		}
	}
}

func TestAWithdrawnCallIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sizes, release := stuckLanes(t)
		sent, sentResult := newCall("sent")
		l.push(sent)
		synctest.Wait()
		push(l, width)
		unsent, result := newCall("unsent")
		l.push(unsent)
		push(l, 1)

		l.t.Withdraw(sent)
		l.t.Withdraw(unsent)
		if r := <-result; !r.Unsent || !errors.Is(r.Err, ErrWithdrawn) || len(sentResult) > 0 || l.t.Backlog() != 2 {
			t.Errorf("got %+v, %d results of the call in flight, and a backlog of %d", r, len(sentResult), l.t.Backlog())
		}
		close(release)
		synctest.Wait()
		if got := sofar(sizes); !slices.Equal(got, []int{1, 1, 2}) || len(result) > 0 || l.t.Backlog() != 0 {
			t.Errorf("groups of %v calls were sent, and the backlog is %d", got, l.t.Backlog())
		}
	})
}

func TestWithdrawingARepeatKeepsTheDoubtAboutTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, release := stuckLanes(t)
		defer close(release)
		push(l, width)
		c, result := newCall("key")
		l.t.Persist(c, func() bool { return true })
		first := c.latest()
		first.dequeue()
		first.finish(l.t.failure(io.EOF))
		for !c.Queued() {
			push(l, width) // so that no lane is free for the repeat
			time.Sleep(time.Millisecond)
		}

		l.t.Withdraw(c)
		if r := <-result; r.Unsent || !r.Unanswered || !errors.Is(r.Err, ErrWithdrawn) {
			t.Errorf("got %+v", r)
		}
	})
}

func TestAnExpiredCallSaysThatTheClientIsOverloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, release := stuckLanes(t)
		push(l, width)
		c, result := newCall("key")
		c.Expires = alarm.Now() - 1
		l.push(c)
		push(l, nearGroup)
		close(release)
		if r := <-result; !r.Unsent || !errors.Is(r.Cause(), errs.ErrOverloaded) || !errors.Is(r.Cause(), errs.ErrUnavailable) || errs.IsOutage(r.Cause()) {
			t.Errorf("got %+v", r)
		}
	})
}

func TestAScriptIsKeptShort(t *testing.T) {
	calls := make([]*Call, maxBatch+3)
	for i := range calls {
		calls[i], _ = newCall("key")
	}
	calls[1].Alone = true
	var sizes []int
	for _, b := range newTransport(t, newFake(t, "a:1", ""), 0).only.split(calls, true, sendMode{}) {
		sizes = append(sizes, len(b.calls))
	}
	if want := []int{maxBatch, 1, 2}; !slices.Equal(sizes, want) {
		t.Errorf("the scripts have %v calls, want %v", sizes, want)
	}
}

func TestACallThatNeedsNoReplicaSharesNoRoundTripWithAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "a:1", replica)
		grant, granted := newCall("key")
		plain, answered := newCall("key")
		plain.Purpose = health.Plain
		runGroup(newTransport(t, f, health.AdaptiveAcks), grant, plain)
		succeeds(t, <-granted)
		succeeds(t, <-answered)
		slices.Sort(f.trips)
		f.saw(t, "evalsha", "evalsha wait info", askedInfo)
	})
}
