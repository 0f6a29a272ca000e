package fastpath

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// placeLife is how long a place outlasts its last poll.
const placeLife = 3 * time.Second

func TestInheritedGrantIsValidNoLongerThanItsPlace(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, c := s.lock(s.other), s.client()
	waiter := c.enqueue(s.ctx)
	polled := c.listen()
	c.proxy.On(faultproxy.Script(), faultproxy.HoldRequest())
	slow := c.proxy.On(faultproxy.Any(), faultproxy.HoldMessage())
	s.unlock(h)
	left := s.left(s.key)
	expires := time.Now().Add(left)
	if left <= 0 || left > placeLife {
		t.Errorf("the grant has %v left, so a dead waiter would cost more than its place", left)
	}
	rig.Pending(t, waiter)
	slow.Release()

	h = rig.Granted(t, waiter).Hold
	if until := h.ValidUntil(); until.After(expires) || until.After(polled.Add(placeLife)) {
		t.Errorf("it is valid until %v after the last poll, and Redis keeps it until %v after", until.Sub(polled), expires.Sub(polled))
	}
	s.lock(s.other)
	s.is(h.Err(), keyhold.ErrLost)
}

func TestMessageThatOutlivesItsGrantAdmitsNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	h, c, heard := s.lock(s.other), s.client(), s.tapClients()
	waiter := c.enqueue(s.ctx)
	c.listen()
	gag := c.proxy.On(faultproxy.Script(), faultproxy.Fail("LOADING Redis is loading the dataset in memory"))
	deaf := c.proxy.Once(faultproxy.Any(), faultproxy.DropMessage())
	s.unlock(h)
	rig.Fired(t, deaf, 1)
	grant := heard()[0]
	h = s.lock(s.other) // once the grant has lapsed

	rig.Eventually(t, "the client gets the message", func() bool { return s.admin.Publish(s.ctx, grant.Channel, grant.Payload).Val() == 2 })
	rig.Pending(t, waiter)
	gag.Remove()
	s.unlock(h)
	s.heldBy(rig.Granted(t, waiter).Hold)
}

func TestInheritedGrantIsSoonStretchedToTheLease(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	c := s.client()
	// Renewal alone would come a second after the last poll.
	rig.AtBest(t, "the time from the last poll to the stretch", 850*time.Millisecond, func() time.Duration {
		h := s.lock(s.other)
		waiter := c.enqueue(s.ctx)
		polled := c.listen()
		s.unlock(h)
		h = rig.Granted(t, waiter).Hold
		defer s.unlock(h)
		rig.Eventually(t, "the hold has its lease", func() bool { return time.Until(h.ValidUntil()) > 20*time.Second })
		if left := s.left(s.key); left < 20*time.Second {
			t.Errorf("Redis keeps it for %v", left)
		}
		return time.Since(polled)
	})
}

// A strictness is a reason not to take a grant on trust.
type strictness struct {
	ttl     time.Duration
	options []keyhold.Option
	lease   time.Duration // what Redis should then have
}

func eachStrictness(t *testing.T, test func(*scene, *client, strictness)) {
	t.Parallel()
	const ttl = 30 * time.Second
	for name, strict := range map[string]strictness{
		"Lease":     {ttl, []keyhold.Option{keyhold.Lease(time.Minute)}, time.Minute},
		"MaxHold":   {ttl, []keyhold.Option{keyhold.MaxHold(time.Minute)}, ttl},
		"MinHold":   {ttl, []keyhold.Option{keyhold.MinHold(time.Nanosecond)}, ttl},
		"short TTL": {placeLife - time.Millisecond, nil, placeLife - time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			test(s, s.client(keyhold.WithTTL(strict.ttl)), strict)
		})
	}
}

// confirms checks that c, handed the lock, does not return it while the calls
// that confirm matches go unanswered.
func (s *scene) confirms(c *client, confirm faultproxy.Matcher, opts ...keyhold.Option) *keyhold.Hold {
	h := s.lock(s.other)
	waiter := c.enqueue(s.ctx, opts...)
	c.listen()
	stuck := c.proxy.On(confirm, faultproxy.HoldReply())
	s.unlock(h)
	rig.Fired(s, stuck, 1)
	rig.Pending(s, waiter)
	stuck.Release()
	return rig.Granted(s, waiter).Hold
}

func TestStrictGrantIsConfirmedBeforeLockReturns(t *testing.T) {
	eachStrictness(t, func(s *scene, c *client, strict strictness) {
		s.heldBy(s.confirms(c, faultproxy.Script(), strict.options...))
		if left := s.left(s.key); left > strict.lease || left < strict.lease/3 {
			s.Errorf("Redis keeps it for %v, want %v", left, strict.lease)
		}
	})
}

func TestStrictTurnPassesByOneCall(t *testing.T) {
	const holds = 20
	eachStrictness(t, func(s *scene, c *client, strict strictness) {
		// The first hold joins, and the last one releases.
		rig.AtBest(s, "the calls for 20 holds", holds+1, func() int {
			calls := c.proxy.Count(c.verb("join", "swap", "release"))
			if n := grants(s.run(stampede{clients: []*client{c}, each: holds, options: strict.options})); n != holds {
				s.Fatalf("%d holds shared %d grants", holds, n)
			}
			return calls.Fired()
		})
	})
}

func TestReplicaAcksConfirmAGrantButStopNoLocalPass(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1}))
	c := s.client(keyhold.WithReplicaAcks(1))
	s.unlock(s.confirms(c, faultproxy.Named("wait")))
	rig.AtBest(t, "the grants for 64 holds", turnPasses/2, func() int {
		return grants(s.run(stampede{clients: []*client{c}, each: turnPasses}))
	})
}
