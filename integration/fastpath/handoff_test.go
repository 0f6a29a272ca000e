package fastpath

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestUncontendedLockAndUnlockAreOneCallEach(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client()
	calls, subscriptions := c.proxy.Count(faultproxy.Script()), c.proxy.Count(faultproxy.Subscribe())
	for range 10 {
		s.unlock(s.lock(c))
	}
	if calls.Fired() != 20 || subscriptions.Fired() > 0 {
		t.Errorf("10 rounds took %d calls and %d subscriptions", calls.Fired(), subscriptions.Fired())
	}
}

func TestReleaseHandsOverWithOneMessageAndNoSecondCall(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, heard := s.lock(s.other), s.tapClients()
	clients, waiters := make([]*client, 4), make([]<-chan rig.Outcome, 4)
	for i := range clients {
		clients[i] = s.client()
		waiters[i] = clients[i].enqueue(s.ctx)
	}
	for i, c := range clients {
		c.listen()
		gag := c.proxy.On(faultproxy.Script(), faultproxy.HoldRequest())
		s.unlock(h)
		if holders := s.state().Holders; len(holders) != 1 || !strings.HasPrefix(holders[0].Owner, c.kh.ID()) {
			t.Fatalf("after the release the holders are %v, want client %d", holders, i)
		}
		h = rig.Granted(t, waiters[i]).Hold
		gag.Release()
		s.heldBy(h)
		if messages := heard(); len(messages) != 1 || messages[0].Channel != s.space.Channel("client", c.kh.ID()) {
			t.Fatalf("the grant to client %d took the messages %v", i, messages)
		}
	}
}

func TestParkedGoroutinesCostOneSubscriberAndACallASecond(t *testing.T) {
	const goroutines = 10_000
	s := newScene(t)
	h, c := s.lock(s.other), s.client()
	ctx, cancel := context.WithCancel(s.ctx)
	var parked sync.WaitGroup
	defer parked.Wait()
	defer cancel()
	joins, subscriptions := c.proxy.Count(c.verb("join")), c.proxy.Count(faultproxy.Subscribe())
	for range goroutines {
		parked.Go(func() {
			if _, err := c.Lock(ctx); err == nil || ctx.Err() == nil {
				t.Errorf("a parked Lock returned %v", err)
			}
		})
	}
	rig.Eventually(t, "all have called Lock", func() bool { return c.called.Load() == goroutines })
	c.listen()

	calls, start := c.proxy.Count(faultproxy.Script()), time.Now()
	rig.Fired(t, calls, 3)
	if took := time.Since(start); took < 2*time.Second {
		t.Errorf("3 calls came within %v", took)
	}
	// A few is what a slow reply can cause.
	if joins.Fired() > 3 || subscriptions.Fired() > 3 || c.proxy.Subscribers() != 1 || len(s.state().Waiters) != 1 {
		t.Errorf("%d joins, %d subscriptions, %d subscribers, queue %v",
			joins.Fired(), subscriptions.Fired(), c.proxy.Subscribers(), s.state().Waiters)
	}
	cancel()
	parked.Wait()
	s.queued(0)
	s.unlock(h)
}
