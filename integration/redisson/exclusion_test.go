package redisson

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

func TestOurHoldKeepsJavaOut(t *testing.T) {
	eachPair(t, allPairs, func(s scene, p pair) {
		j, l := s.java(p.java), s.ours(p.ours)
		outer := s.lock(l)
		j.tries(false)
		s.unlock(rig.Lock(outer.Context(), s, l))
		if found, err := j.run(s.Context(), "release"); found != 0 || err != nil {
			s.Fatalf("Java's release of our hold returned %d, %v", found, err)
		}
		j.tries(false)
		s.unlock(outer)
		j.tries(true)
	})
}

func TestJavasHoldKeepsUsOut(t *testing.T) {
	eachPair(t, allPairs, func(s scene, p pair) {
		j, l := s.java(p.java), s.ours(p.ours)
		j.tries(true)
		j.tries(true)
		field := j.owner
		if p.java == "write" {
			field += ":write"
		}
		_, err := l.TryLock(s.Context())
		if e, ok := errors.AsType[*keyhold.Error](err); !ok || !errors.Is(err, keyhold.ErrBusy) || e.Holder != field {
			s.Fatalf("got error %v, want a lock that is held by %s", err, field)
		}
		if h := s.inspect(p.ours).Holders; len(h) != 1 || h[0].Owner != field || h[0].Count != 2 || h[0].Label != "" || h[0].TTL <= 0 {
			s.Fatalf("Inspect shows the holders %+v", h)
		}
		waiter := s.enqueue(p.ours, l)
		j.must("renew")
		j.must("release")
		s.busy(s.ours(p.ours))
		j.must("release")
		s.unlock(s.granted(waiter))
	})
}

func TestEachSideGetsInWhenTheOthersLeaseRunsOut(t *testing.T) {
	eachPair(t, allPairs, func(s scene, p pair) {
		j, l := s.java(p.java), s.ours(p.ours)
		j.lease = time.Second
		j.tries(true)
		h := s.lock(l, keyhold.Lease(time.Second))
		ctx, cancel := context.WithTimeout(s.Context(), rig.Patience)
		defer cancel()
		rig.Is(s, j.lock(ctx), nil)
		rig.Is(s, h.Err(), keyhold.ErrLost)
	})
}

func TestJavaGetsItsChanceUnderConstantContention(t *testing.T) {
	t.Parallel()
	for _, p := range []pair{{"lock", "lock"}, {"write", "write"}, {"write", "read"}} {
		t.Run("our "+p.ours+", Java's "+p.java, func(t *testing.T) {
			s := newScene(t, testenv.SingleTopology)
			var inside, holds atomic.Int32
			work := func(context.Context) error {
				defer inside.Add(-1)
				if inside.Add(1) > 1 {
					return errors.New("two are inside")
				}
				time.Sleep(5 * time.Millisecond)
				holds.Add(1)
				return nil
			}
			running, stop := context.WithTimeout(t.Context(), 4*rig.Patience)
			defer stop()
			var contenders errgroup.Group
			for range 4 {
				l := s.ours(p.ours)
				for range 2 {
					contenders.Go(func() (err error) {
						for running.Err() == nil && err == nil {
							err = l.Do(t.Context(), work)
						}
						return err
					})
				}
			}
			j := s.java(p.java)
			for range 3 {
				before := holds.Load()
				rig.Eventually(t, "keyhold is at work", func() bool { return holds.Load() > before+16 })
				ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
				err := j.lock(ctx)
				cancel()
				rig.Is(t, err, nil)
				rig.Is(t, work(ctx), nil)
				j.must("release")
			}
			stop()
			rig.Is(t, contenders.Wait(), nil)
		})
	}
}

func TestMinHoldKeepsJavaOut(t *testing.T) {
	eachPair(t, allPairs, func(s scene, p pair) {
		s.unlock(s.lock(s.ours(p.ours), keyhold.MinHold(time.Minute)))
		if p.ours == "read" {
			reader := s.java("read")
			reader.tries(true)
			reader.must("release")
		}
		s.java(p.java).tries(false)
	})
}

func TestForceUnlockFreesJavasHoldAndWakesJava(t *testing.T) {
	eachPair(t, announced, func(s scene, p pair) {
		s.java(p.ours).tries(true)
		entered := s.java(p.java).waits()
		c := rig.Client(s, s.d)
		force := rwlock.New(c, s.name).ForceUnlock
		if p.ours == "lock" {
			force = rlock.New(c, s.name).ForceUnlock
		}
		if freed, err := force(s.Context()); !freed || err != nil {
			s.Fatalf("ForceUnlock returned %v, %v", freed, err)
		}
		entered()
	})
}

func TestJavasForceUnlockIsALossThatSparesTheNextHolder(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	h, j := s.lock(s.ours("lock", keyhold.WithTTL(2*time.Second))), s.java("lock")
	j.must("force")
	j.tries(true)
	rig.Receive(t, "the loss", h.Done())
	rig.Is(t, h.Unlock(), keyhold.ErrLost)
	j.must("release")
}

func TestTheFairLocksKeepSeparateQueues(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	holder, waiter, l := s.java("fair"), s.java("fair"), s.ours("fair")
	holder.tries(true)
	waiter.tries(false) // which queues it
	ours := s.enqueue("fair", l)
	holder.must("release")
	s.unlock(s.granted(ours))
	s.java("fair").tries(false) // Java's own queue is as it was
	waiter.tries(true)
}

func TestJavaSeesThePrefixAsPartOfTheName(t *testing.T) {
	eachPair(t, announced, func(s scene, p pair) {
		h := s.lock(s.ours(p.ours, keyhold.WithPrefix("app:")))
		entered := newJava(s.T, s.d, p.java, "app:"+s.name).waits()
		s.unlock(h)
		entered()
	})
}
