package fastpath

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// giveUp cancels a waiting Lock call.
func (s *scene) giveUp(cancel context.CancelFunc, waiter <-chan rig.Outcome) {
	s.Helper()
	cancel()
	s.is(rig.Receive(s, "the cancelled Lock", waiter).Err, context.Canceled)
}

func TestDuplicateOfARequeueSparesTheNextTurn(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c, b := s.client(), s.client()
	first := s.lock(c)
	local := rig.Go(s.ctx, c)
	rig.Pending(t, local) // long enough for the turn to be over
	late := c.proxy.Once(c.verb("swap"), faultproxy.DuplicateLater())
	s.unlock(first)
	second := rig.Granted(t, local).Hold
	if second.Owner() == first.Owner() {
		t.Errorf("two grants share the token %s", first.Owner())
	}

	remote := b.enqueue(s.ctx)
	rig.Deliver(t, late)
	s.heldBy(second)
	rig.Pending(t, remote)
}

func TestOldGrantMessageAdmitsNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c, heard := s.client(), s.tapClients()
	h := s.lock(s.other)
	waiter := c.enqueue(s.ctx)
	c.listen()
	s.unlock(h)
	s.unlock(rig.Granted(t, waiter).Hold)
	old := heard()[0]

	h = s.lock(s.other)
	waiter = c.enqueue(s.ctx)
	c.listen()
	if receivers := s.admin.Publish(s.ctx, old.Channel, old.Payload).Val(); receivers != 2 {
		t.Fatalf("%d heard the message, want the client and the test", receivers)
	}
	rig.Pending(t, waiter)
	s.heldBy(h)
	s.unlock(h)
	s.heldBy(rig.Granted(t, waiter).Hold)
}

func TestLatePollCreatesNoPlaceAndNoGrant(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, c := s.lock(s.other), s.client()
	ctx, cancel := context.WithCancel(s.ctx)
	waiter := c.enqueue(ctx)
	whileHeld, whileFree := c.proxy.Once(c.verb("poll"), faultproxy.DuplicateLater()), c.proxy.Once(c.verb("poll"), faultproxy.DuplicateLater())
	rig.Fired(t, whileFree, 1)
	s.giveUp(cancel, waiter)
	s.queued(0)

	rig.Deliver(t, whileHeld)
	if waiters := s.state().Waiters; len(waiters) > 0 {
		t.Errorf("the queue has %v", waiters)
	}
	s.unlock(h)
	rig.Deliver(t, whileFree)
	s.hashIs(nil)
}

func TestWaiterWhosePlaceLapsedReturnsToItsRankWithANewToken(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, first, second := s.lock(s.other), s.client(keyhold.WithLabel("first")), s.client()
	waiter := first.enqueue(s.ctx)
	second.enqueue(s.ctx)
	lapsed := s.state().Waiters[0].Owner
	cutOff := first.proxy.On(first.verb("poll"), faultproxy.Fail("LOADING Redis is loading the dataset in memory"))
	s.queued(1)
	cutOff.Remove()
	s.queued(2)
	if head := s.state().Waiters[0]; head.Label != "first" || head.Owner == lapsed {
		t.Fatalf("the head is %+v, and the lapsed token was %s", head, lapsed)
	}
	s.unlock(h)
	rig.Granted(t, waiter)
}

// A failover can bring back a place whose removal was not replicated.
func TestGrantToAPlaceThatNobodyWaitsInIsReleased(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, c := s.lock(s.other), s.client()
	ctx, cancel := context.WithCancel(s.ctx)
	waiter := c.enqueue(ctx)
	place, err := s.admin.ZRangeWithScores(s.ctx, s.queue, 0, -1).Result()
	s.is(err, nil)
	s.giveUp(cancel, waiter)
	s.queued(0)

	waiter = c.enqueue(s.ctx)
	// It comes back with a minute to live, so that lapsing cannot pass for a release.
	place[0].Score -= float64(time.Minute.Milliseconds())
	s.is(s.admin.ZAdd(s.ctx, s.queue, place...).Err(), nil)
	s.queued(2)
	s.unlock(h)
	s.heldBy(rig.Granted(t, waiter).Hold)
}

func TestGrantThatRacesACancelIsReleased(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, c := s.lock(s.other), s.client()
	ctx, cancel := context.WithCancel(s.ctx)
	waiter := c.enqueue(ctx)
	c.listen()
	c.proxy.On(faultproxy.Any(), faultproxy.DropMessage())
	c.proxy.On(c.verb("poll"), faultproxy.HoldRequest())
	s.unlock(h)
	s.is(s.admin.Expire(s.ctx, s.key, time.Minute).Err(), nil) // so that lapsing cannot pass for a release
	if len(s.state().Holders) != 1 {
		t.Fatal("the lock was not handed over")
	}
	s.giveUp(cancel, waiter)
	rig.Eventually(t, "the lock is free", func() bool { return len(s.state().Holders) == 0 })
}

func TestOnlyAnUnansweredSendLeavesATombstone(t *testing.T) {
	t.Parallel()
	const ttl = 10 * time.Second
	// Each ends a token that has a request stuck in the proxy.
	for how, end := range map[string]func(*scene, *client, context.CancelFunc, <-chan rig.Outcome){
		"by a cancel": func(s *scene, _ *client, cancel context.CancelFunc, waiter <-chan rig.Outcome) {
			s.giveUp(cancel, waiter)
		},
		"by Unlock": func(s *scene, c *client, _ context.CancelFunc, waiter <-chan rig.Outcome) {
			c.proxy.Cut()
			s.unlock(rig.Granted(s, waiter).Hold)
		},
		"by a pass": func(s *scene, c *client, _ context.CancelFunc, waiter <-chan rig.Outcome) {
			next := rig.Go(s.ctx, c)
			rig.Pending(s, next)
			c.proxy.Cut()
			s.unlock(rig.Granted(s, waiter).Hold)
			s.unlock(rig.Granted(s, next).Hold)
		},
	} {
		t.Run(how, func(t *testing.T) {
			s := newScene(t)
			c := s.client(keyhold.WithTTL(ttl))
			late, released := c.proxy.Once(c.verb("join"), faultproxy.HoldRequest()), rig.Executed(c.proxy, c.verb("release"))
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			waiter := rig.Go(ctx, c)
			rig.Fired(t, late, 1)
			end(s, c, cancel, waiter)
			rig.Fired(t, released, 1)
			s.is(c.kh.Close(), nil)
			if left := s.left(s.queue); left < ttl/2 || left > 2*ttl {
				t.Errorf("the tombstone has %v left", left)
			}
			rig.Deliver(t, late)
			s.hashIs(nil)
		})
	}

	t.Run("not otherwise", func(t *testing.T) {
		s := newScene(t)
		c := s.client()
		h := s.lock(s.other)
		_, err := c.TryLock(s.ctx)
		s.is(err, keyhold.ErrBusy)
		ctx, cancel := context.WithCancel(s.ctx)
		waiter := c.enqueue(ctx)
		c.listen()
		s.giveUp(cancel, waiter)
		s.queued(0)
		s.unlock(h)
		s.unlock(s.lock(c))
		if marks := s.admin.ZRange(s.ctx, s.queue, 0, -1).Val(); len(marks) > 0 {
			t.Errorf("the queue has %q", marks)
		}
	})
}
