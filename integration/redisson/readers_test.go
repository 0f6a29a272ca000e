package redisson

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rwlock"
)

var readers = []pair{{"read", "read"}}

// survivesAJavaReader has one come and go, and then checks that our reader is still in.
func (s scene) survivesAJavaReader(h *keyhold.Hold) {
	s.Helper()
	j := s.java("read")
	j.tries(true)
	j.must("renew")
	j.must("release")
	j.writing().tries(false)
	if until, left := h.ValidUntil(), s.timeLeft(); time.Until(until) > left+time.Second {
		s.Fatalf("our reader relies on %v, and the lock has %v left", time.Until(until), left)
	}
}

func TestJavasReadReleaseSparesOurReaders(t *testing.T) {
	eachPair(t, readers, func(s scene, _ pair) {
		for _, name := range []string{s.name, "x{tag}" + s.name} {
			s.name = name
			m := rwlock.New(rig.Client(s, s.d), s.name)
			plain := s.lock(m.Read())
			s.survivesAJavaReader(plain)
			nested := rig.Lock(plain.Context(), s, m.Read())
			s.unlock(plain)
			s.survivesAJavaReader(nested)
			s.unlock(nested)

			downgraded, err := m.Downgrade(s.lock(m.Write()))
			rig.Is(s, err, nil)
			s.survivesAJavaReader(downgraded)
			s.unlock(downgraded)
			s.java("write").tries(true)
		}
	})
}

func TestJavasReadReleaseSparesAReaderThatWasHandedTheLockAndRenewed(t *testing.T) {
	eachPair(t, readers, func(s scene, _ pair) {
		write := s.lock(s.ours("write"))
		waiter := s.enqueue("read", s.ours("read", keyhold.WithTTL(3*time.Second)))
		s.unlock(write)
		h := s.granted(waiter)
		first := h.ValidUntil()
		rig.Eventually(s, "its first lease is long over", func() bool { return h.ValidUntil().Sub(first) > 3*time.Second })
		s.survivesAJavaReader(h)
		s.unlock(h)
	})
}

// awaitMarkers waits until that many read holds have a marker.
func (s scene) awaitMarkers(n int) {
	s.Helper()
	rig.Eventually(s, "a marker expires", func() bool {
		return len(s.rdb.Keys(s.Context(), "{"+s.name+"}:*:rwlock_timeout:*").Val()) == n
	})
}

func TestAReaderThatLearnsOfItsGrantLateHasAMarker(t *testing.T) {
	t.Parallel()
	for name, companions := range map[string]int{"beside Java alone": 0, "beside another of ours": 1} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testenv.SingleTopology)
			c, proxy := rig.Proxied(t, s.d)
			proxy.On(faultproxy.Any(), faultproxy.DropMessage())
			write := s.lock(s.ours("write"))
			waiter := s.enqueue("read", s.oursOn(c, "read"))
			polls := proxy.On(faultproxy.Script("poll "), faultproxy.Fail("LOADING Redis is loading"))
			rig.Eventually(t, "its polls fail", func() bool { return polls.Fired() > 0 })
			s.unlock(write)
			j := s.java("read")
			j.tries(true)
			var others []*keyhold.Hold
			for range companions {
				others = append(others, s.lock(s.ours("read")))
			}
			s.awaitMarkers(1 + companions)
			polls.Remove()

			h := s.granted(waiter)
			s.unlock(others...)
			j.must("release")
			j.writing().tries(false)
			s.unlock(h)
		})
	}
}

func TestOurDeadReaderLapsesWhileJavaKeepsTheLockAlive(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	j := s.java("read")
	j.tries(true)
	c := rig.Client(t, s.d, keyhold.WithTTL(time.Second))
	s.lock(s.oursOn(c, "read"))
	rig.Is(t, c.Close(), nil) // which leaves the hold to its lease
	s.awaitMarkers(1)
	time.Sleep(10 * time.Millisecond) // for the keys that expire along with the marker

	live := s.lock(s.ours("read"), keyhold.Lease(time.Hour))
	j.must("release")
	if holders := s.inspect("read").Holders; len(holders) != 1 {
		t.Errorf("Inspect shows the holders %+v", holders)
	}
	s.unlock(live)
	s.unlock(s.lock(s.ours("write")))
}

func TestALongReadIsAssertedAgainAfterJavaCutsTheExpiry(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	m := rwlock.New(rig.Client(t, s.d), s.name)
	downgraded, err := m.Downgrade(s.lock(m.Write(), keyhold.Lease(time.Hour)))
	rig.Is(t, err, nil)
	holds := []*keyhold.Hold{downgraded, s.lock(m.Read(), keyhold.Lease(time.Hour)), s.lock(s.ours("read", keyhold.WithTTL(time.Hour)))}
	j := s.java("read")
	j.tries(true)
	j.must("renew")
	cut := time.Now()
	for i, h := range holds {
		if trusted := time.Until(h.ValidUntil()); trusted > watchdogTimeout {
			t.Fatalf("reader %d relies on %v", i, trusted)
		}
	}
	for _, h := range holds {
		rig.Eventually(t, "the read is asserted again", func() bool { return h.ValidUntil().Sub(cut) > watchdogTimeout })
	}
	if left := s.timeLeft(); left < 50*time.Minute {
		t.Fatalf("the lock has %v left of an hour", left)
	}
	s.unlock(holds...)
}

func TestOurReadersSpareJavas(t *testing.T) {
	eachPair(t, readers, func(s scene, _ pair) {
		j := s.java("read")
		j.lease = time.Hour
		j.tries(true)
		j.lease = time.Second
		j.tries(true) // its second marker is the shorter
		spared := func() {
			s.Helper()
			if left := s.timeLeft(); left < 50*time.Minute {
				s.Fatalf("the lock has %v left of Java's hour", left)
			}
		}
		h := s.lock(s.ours("read", keyhold.WithTTL(2*time.Second)))
		spared()
		first := h.ValidUntil()
		rig.Eventually(s, "ours is renewed", func() bool { return h.ValidUntil().Sub(first) > time.Second })
		spared()
		s.unlock(h)
		spared()
		s.busy(s.ours("write"))
		j.must("release")
		j.must("release")
		s.unlock(s.lock(s.ours("write")))
	})
}

func TestADeadJavaReaderDoesNotInheritOurLease(t *testing.T) {
	eachPair(t, readers, func(s scene, _ pair) {
		h := s.lock(s.ours("read"), keyhold.Lease(time.Hour))
		j := s.java("read")
		j.lease = time.Second
		j.tries(true)
		writer := s.enqueue("write", s.ours("write"))
		rig.Eventually(s, "Java's marker expires", func() bool { return len(s.inspect("read").Holders) == 1 })
		s.unlock(h)
		s.unlock(s.granted(writer))
	})
}
