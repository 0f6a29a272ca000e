package fastpath

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestLockIsRedissonsHash(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client(keyhold.WithLabel("till 7"))
	holds := []*keyhold.Hold{s.lock(c)}
	owner := holds[0].Owner()
	if !regexp.MustCompile(`^` + c.kh.ID() + `:[^:@]+@till 7$`).MatchString(owner) {
		t.Errorf("the owner is %q", owner)
	}
	if left := s.left(s.key); left > 30*time.Second || left < 20*time.Second {
		t.Errorf("the key has %v left, want the default TTL", left)
	}
	for depth := 2; depth <= 3; depth++ {
		holds = append(holds, rig.Lock(holds[depth-2].Context(), t, c))
	}
	for depth := 3; depth > 0; depth-- {
		s.hashIs(map[string]string{owner: strconv.Itoa(depth)})
		s.unlock(holds[depth-1])
	}
	s.hashIs(nil)
}

func TestLastUnlockPublishesOnRedissonsChannel(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c, heard := s.client(), s.tap("redisson_lock__channel:*"+string(s.space)+"*")
	for lock, channel := range map[string]string{
		"plain":  "redisson_lock__channel:{" + string(s.space) + "plain}",
		"{tag}x": "redisson_lock__channel:" + string(s.space) + "{tag}x",
	} {
		mu := rlock.New(c.kh, lock)
		h := s.lock(mu)
		s.unlock(rig.Lock(h.Context(), t, mu))
		if messages := heard(); len(messages) > 0 {
			t.Errorf("a nested Unlock published %v", messages)
		}
		s.unlock(h)
		if messages := heard(); len(messages) != 1 || messages[0].Channel != channel || messages[0].Payload != "0" {
			t.Errorf("got %v, want 0 on %s", messages, channel)
		}
	}
}

func TestInspectShowsTheHolderAndTheWaitingClients(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	if state := s.state(); state.Name != name || state.TTL != 0 || len(state.Holders)+len(state.Waiters) > 0 {
		t.Errorf("a free lock is %+v", state)
	}
	holder := s.client(keyhold.WithLabel("holder"))
	h := s.lock(holder, keyhold.Lease(time.Hour))
	rig.Lock(h.Context(), t, holder)
	first, second, start := s.client(keyhold.WithLabel("first")), s.client(keyhold.WithLabel("second")), time.Now()
	first.enqueue(s.ctx)
	second.enqueue(s.ctx)
	rig.Pending(t, rig.Go(s.ctx, first)) // shares its client's place

	state := s.state()
	if len(state.Holders) != 1 || len(state.Waiters) != 2 {
		t.Fatalf("got %+v", state)
	}
	got := state.Holders[0]
	if got.Owner != h.Owner() || got.Label != "holder" || got.Count != 2 || got.TTL != state.TTL || (time.Hour-state.TTL).Abs() > time.Minute {
		t.Errorf("the holder is %+v, and the key has %v left", got, state.TTL)
	}
	if a, b := state.Waiters[0], state.Waiters[1]; a.Label != "first" || b.Label != "second" || b.Waited <= 0 || a.Waited < b.Waited || a.Waited > time.Since(start) {
		t.Errorf("the waiters are %+v", state.Waiters)
	}
}

func TestForceUnlockHandsOverAndReportsWhetherItWasHeld(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	force := func(mu *rlock.Mutex, want bool) {
		t.Helper()
		if held, err := mu.ForceUnlock(s.ctx); held != want || err != nil {
			t.Fatalf("ForceUnlock returned %t, %v", held, err)
		}
	}
	force(s.other, false)
	a, b := s.client(), s.client()
	h := s.lock(a)
	inner := rig.Lock(h.Context(), t, a)
	waiter := b.enqueue(s.ctx)
	force(s.other, true)
	next := rig.Granted(t, waiter).Hold
	s.is(inner.Unlock(), keyhold.ErrLost)
	s.is(h.Unlock(), keyhold.ErrLost)
	s.heldBy(next)

	force(b.Mutex, true)
	s.is(next.Err(), keyhold.ErrLost) // a client knows what it did itself
	s.hashIs(nil)
}
