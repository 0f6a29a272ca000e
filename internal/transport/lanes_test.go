package transport

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// stuckLanes returns lanes whose groups stay in flight until release is closed.
func stuckLanes(t *testing.T) (l *lanes, sizes chan int, release chan struct{}) {
	tr := newTransport(t, newFake(t, "a:1", ""), 0)
	tr.reached.Store(true)
	sizes, release = make(chan int, 1000), make(chan struct{})
	tr.only.lanes = &lanes{t: tr, suspect: func() {}, run: func(calls []*Call) bool {
		sizes <- len(calls)
		<-release
		tr.finishAll(calls, Result{})
		return true
	}}
	return tr.only.lanes, sizes, release
}

func push(l *lanes, n int) (results []<-chan Result) {
	for range n {
		c, result := newCall("key")
		l.push(c)
		results = append(results, result)
		synctest.Wait()
	}
	return results
}

func sofar(sizes chan int) (got []int) {
	for len(sizes) > 0 {
		got = append(got, <-sizes)
	}
	return got
}

func TestCallsThatFindTheLanesBusyLeaveTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sizes, release := stuckLanes(t)
		push(l, width+nearGroup+5)
		if got := sofar(sizes); !slices.Equal(got, slices.Repeat([]int{1}, width)) {
			t.Errorf("the first groups have %v calls, want one in each lane", got)
		}
		close(release)
		synctest.Wait()
		if got := slices.Sorted(slices.Values(sofar(sizes))); !slices.Equal(got, []int{5, nearGroup}) {
			t.Errorf("the next groups have %v calls", got)
		}
	})
}

func TestAHandoverDoesNotWaitForALane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sizes, release := stuckLanes(t)
		defer close(release)
		push(l, width+3)
		sofar(sizes)
		for range spareLanes + 1 {
			l.push(&Call{Priority: Handover, Done: func(Result) {}})
			synctest.Wait()
		}
		if got := sofar(sizes); !slices.Equal(got, []int{4, 1}) {
			t.Errorf("got groups of %v calls, want one in each spare lane", got)
		}
	})
}

func TestStuckGroupsDelayNobodyForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sizes, release := stuckLanes(t)
		defer close(release)
		push(l, width+3)
		sofar(sizes)
		time.Sleep(firstStall)
		synctest.Wait()
		if got := sofar(sizes); !slices.Equal(got, []int{3}) {
			t.Errorf("got groups of %v calls past the stuck ones, want one of 3", got)
		}
	})
}

func TestASilentServerFailsEachCallOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, sizes, release := stuckLanes(t)
		var results []<-chan Result
		for range 300 {
			results = append(results, push(l, 1)...)
			time.Sleep(l.t.timeout() / 301)
		}
		time.Sleep(2 * l.t.timeout())
		close(release)
		synctest.Wait()
		sent := 0
		groups := sofar(sizes)
		for _, n := range groups {
			sent += n
		}
		if len(groups) > 50 {
			t.Errorf("%d groups were sent, each on a connection of its own", len(groups))
		}
		for i, result := range results {
			r := <-result
			if !errors.Is(r.Err, errs.ErrTimeout) || r.Unanswered != (i < sent) || r.Unsent == r.Unanswered || len(result) > 0 {
				t.Errorf("call %d, where %d were sent, got %+v and %d more results", i, sent, r, len(result))
			}
		}
	})
}

func TestIdleLanesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _, release := stuckLanes(t)
		close(release)
		push(l, 1)
		time.Sleep(idleFor)
		synctest.Wait()
		if left := len(l.idle) + len(l.busy); left > 0 {
			t.Errorf("%d lanes are left", left)
		}
	})
}

// The bubble fails the test if a goroutine is left.
func TestSendStillWorksAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTransport(t, newFake(t, "a:1", ""), 0)
		tr.Close()
		succeeds(t, send(tr))
	})
}
