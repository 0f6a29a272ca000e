//go:build linux

package chaos

import (
	"slices"
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// The whole chain, from workers through their files to porcupine, must be able to
// fail. The first worker is killed before the verdict, so its history outlives it.
func TestFailoverWithoutAcksIsCaughtAsADoubleHold(t *testing.T) {
	s := newStage(t, replicatedTopology)
	locks := []lock{slow.lock(fairlockKind), slow.lock(rlockKind), slow.lock(rwlockKind), slow.lock(semaphoreKind)}
	first, second := s.seat(longestLease, true), s.seat(longestLease, true)
	for _, seat := range s.seats {
		seat.orders.NoAcks, seat.orders.Squat = true, locks
	}
	read := func() []*span {
		h, err := readHistory(s.dir)
		rig.Is(t, err, nil)
		return h.spans
	}

	s.deployment.(*testenv.Replicated).Links[0].BlackHole()
	rig.Is(t, first.start(0), nil)
	if found := checkSpans(read()); found != nil {
		t.Fatalf("with one holder: %v", found)
	}
	rig.Is(t, s.promote(), nil)
	rig.Is(t, second.start(0), nil)
	granted := now()
	rig.Eventually(t, "both workers have looked at their holds again", func() bool {
		return !slices.ContainsFunc(read(), func(s *span) bool { return s.To < granted })
	})
	rig.Is(t, first.process.kill(), nil)

	var caught []lock
	for _, v := range checkSpans(read()) {
		if t.Log("as it should: ", v); v.breach == doubleHold {
			caught = append(caught, v.lock)
		}
	}
	if !slices.Equal(caught, locks) {
		t.Fatalf("caught double holds of %v, want %v", caught, locks)
	}
}

func TestRegisterLosesAnUpdateOnlyIfAFenceRepeats(t *testing.T) {
	r := registers{testenv.NewServer(t).Admin()}
	race := func(l lock, early, late int64) error {
		stalled, next := claim{Lock: l, Fence: early}, claim{Lock: l, Fence: late}
		stale, err := r.read(stalled)
		rig.Is(t, err, nil)
		fresh, err := r.read(next)
		rig.Is(t, err, nil)
		rig.Is(t, r.write(next, fresh+1), nil)
		return r.write(stalled, stale+1)
	}
	const fence = 1<<53 - 2
	rig.Is(t, race(hot.lock(rlockKind), fence, fence+1), errFenced)
	rig.Is(t, race(slow.lock(rlockKind), fence, fence), nil)

	found, err := r.check(t.Context())
	rig.Is(t, err, nil)
	if len(found) != 1 || found[0].breach != lostUpdate || found[0].lock != slow.lock(rlockKind) {
		t.Fatalf("got %v, want one lost update, where the fence repeated", found)
	}
}

func TestAHeldLockIsNeitherIdleNorFree(t *testing.T) {
	s := newStage(t, testenv.SingleTopology)
	l := hot.lock(semaphoreKind)
	h := rig.Lock(t.Context(), t, clients{main: rig.Client(t, s.deployment)}.locker(claim{Lock: l, Weight: 1}))
	if s.leftovers() == nil {
		t.Error("no key was found")
	}
	if found := s.checkFree(); len(found) != 1 || found[0].lock != l {
		t.Errorf("got %v, want only %s stuck", found, l)
	}
	rig.Is(t, h.Unlock(), nil)
	if found := slices.Concat(s.checkIdle(), s.checkFree()); len(found) > 0 {
		t.Errorf("after Unlock: %v", found)
	}
}
