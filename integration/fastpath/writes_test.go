package fastpath

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// renewSoon gives a first renewal after two seconds.
const renewSoon = 6 * time.Second

func TestOnlyAGrantCreatesAField(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client(keyhold.WithTTL(renewSoon))
	count, renewal := c.proxy.Once(c.verb("count"), faultproxy.DuplicateLater()), c.proxy.Once(c.verb("renew"), faultproxy.DuplicateLater())
	h := s.lock(c)
	s.unlock(rig.Lock(h.Context(), t, c))
	rig.Fired(t, renewal, 1)
	s.unlock(h)

	next := s.lock(s.other)
	rig.Deliver(t, count)
	rig.Deliver(t, renewal)
	s.heldBy(next)
}

func TestOnlyAReleaseMovesTheExpiryEarlier(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client(keyhold.WithTTL(renewSoon))
	grant := c.proxy.Once(c.verb("join"), faultproxy.DuplicateLater())
	h := s.lock(c)
	s.is(s.admin.Expire(s.ctx, s.key, time.Hour).Err(), nil)
	renewed := rig.Executed(c.proxy, c.verb("renew"))
	s.unlock(rig.Lock(h.Context(), t, c, keyhold.Lease(time.Minute)))
	rig.Deliver(t, grant)
	rig.Fired(t, renewed, 1)
	if left := s.left(s.key); left < 50*time.Minute {
		t.Errorf("an hour was cut to %v", left)
	}
}

func TestCountIsSetAndDecidesNoRelease(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client()
	h := s.lock(c)
	miscount := func(n int) { s.is(s.admin.HSet(s.ctx, s.key, h.Owner(), n).Err(), nil) }

	miscount(7)
	inner := rig.Lock(h.Context(), t, c)
	s.hashIs(map[string]string{h.Owner(): "2"})
	miscount(1)
	s.unlock(inner)
	s.heldBy(h)
	miscount(7)
	s.unlock(h)
	s.hashIs(nil)
}

func TestLateRenewalMissesALockKeptByMinHold(t *testing.T) {
	t.Parallel()
	const minHold = renewSoon - time.Second
	s := newScene(t)
	c := s.client(keyhold.WithTTL(renewSoon))
	late := c.proxy.Once(c.verb("renew"), faultproxy.DuplicateLater())
	h := s.lock(c, keyhold.MinHold(minHold))
	rig.Fired(t, late, 1)
	s.unlock(h)
	rig.Deliver(t, late)
	if left := s.left(s.key); left <= 0 || left > minHold {
		t.Errorf("the lock is kept for %v more, want what is left of %v", left, minHold)
	}
}
