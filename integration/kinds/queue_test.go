package kinds

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// livenessBound is the most that dead waiters may cost a queue.
const livenessBound = 5 * time.Second

// An ordered is a scene with an exclusive lock that serves in arrival order.
type ordered struct {
	scene
	on   func(*keyhold.Client) keyhold.Locker
	seen inspector
}

func eachOrdered(t *testing.T, test func(ordered)) {
	t.Parallel()
	for kind, build := range map[string]func(*keyhold.Client, string) (keyhold.Locker, inspector){
		"fairlock": func(c *keyhold.Client, name string) (keyhold.Locker, inspector) {
			m := fairlock.New(c, name)
			return m, m
		},
		"rwlock": func(c *keyhold.Client, name string) (keyhold.Locker, inspector) {
			m := rwlock.New(c, name)
			return m.Write(), m
		},
		"semaphore": func(c *keyhold.Client, name string) (keyhold.Locker, inspector) {
			m := semaphore.New(c, name, 3)
			return m.Weight(2), m
		},
	} {
		t.Run(kind, func(t *testing.T) {
			s := ordered{scene: newScene(t)}
			s.on = func(c *keyhold.Client) keyhold.Locker {
				l, _ := build(c, s.name)
				return l
			}
			_, s.seen = build(s.client(), s.name)
			test(s)
		})
	}
}

func (s ordered) join(c *keyhold.Client, opts ...keyhold.Option) <-chan rig.Outcome {
	s.Helper()
	return enqueue(s.ctx, s, s.seen, s.on(c), opts...)
}

// drain checks that each release lets in the next of queue, and nobody else.
func (s ordered) drain(holder *keyhold.Hold, queue ...<-chan rig.Outcome) {
	s.Helper()
	for i, outcome := range queue {
		unlock(s, holder)
		next := granted(s, outcome)
		standing(s, s.seen, len(queue)-i-1, next)
		if next.Fence() <= holder.Fence() {
			s.Fatalf("waiter %d got fence %d after %d", i, next.Fence(), holder.Fence())
		}
		holder = next
	}
	unlock(s, holder)
}

func TestOptionsDoNotChangeTheOrder(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		c := s.client()
		holder := s.lock(s.on(c))
		s.drain(holder, s.join(c, keyhold.Lease(time.Minute)), s.join(c), s.join(s.client(short)),
			s.join(c, keyhold.MaxHold(time.Hour)), s.join(c, keyhold.Wait(time.Minute)))
	})
}

func TestAHolderThatLocksAgainGoesToTheBack(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		c := s.client()
		holder := s.lock(s.on(c))
		head := s.join(s.client())
		unlock(s, holder)
		tryFails(s, s.on(c), keyhold.ErrBusy)
		again := s.join(c)
		s.drain(granted(s, head), again)
	})
}

func TestFiftyDeadWaitersCostOneTimeout(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		live := s.client()
		holder := s.lock(s.on(live))
		for range 10 {
			_, err := s.on(live).Lock(s.ctx, keyhold.Wait(time.Millisecond))
			rig.Is(s, err, keyhold.ErrBusy)
		}
		var crashes []func()
		for range 5 {
			c, crash := s.mortal()
			crashes = append(crashes, crash)
			for range 10 {
				rig.Go(s.ctx, s.on(c))
			}
		}
		rig.Eventually(s, "fifty wait", func() bool { return len(inspect(s, s.seen).Waiters) == 50 })
		last := s.join(live)
		for _, crash := range crashes {
			crash()
		}
		unlock(s, holder)
		freed := time.Now()
		o := rig.Receive(s, "the live waiter", last)
		rig.Is(s, o.Err, nil)
		if stall := o.At.Sub(freed); stall > livenessBound {
			s.Fatalf("the dead waiters cost %v", stall)
		}
		unlock(s, o.Hold)
		rig.Eventually(s, "nothing is left", func() bool { return len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())) == 0 })
	})
}

func TestAWaiterThatWasTakenForDeadGetsItsRankBack(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		holder := s.lock(s.on(s.client()))
		flaky, proxy := rig.Proxied(s, s.server)
		first, second := s.join(flaky), s.join(s.client())
		proxy.Refuse()
		proxy.Cut()
		rig.Eventually(s, "its place lapses", func() bool { return len(inspect(s, s.seen).Waiters) == 1 })
		proxy.Heal()
		rig.Eventually(s, "it is back", func() bool { return len(inspect(s, s.seen).Waiters) == 2 })
		s.drain(holder, first, second)
	})
}

func TestAWaiterThatLeavesDoesNotDisturbTheRest(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		c := s.client()
		holder := s.lock(s.on(s.client()))
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		head, second := enqueue(ctx, s, s.seen, s.on(c)), s.join(c)
		third, fourth := enqueue(ctx, s, s.seen, s.on(c)), s.join(s.client())
		cancel()
		refused(s, head, context.Canceled)
		refused(s, third, context.Canceled)
		rig.Eventually(s, "two have left", func() bool { return len(inspect(s, s.seen).Waiters) == 2 })
		s.drain(holder, second, fourth)
	})
}

func TestAHeadThatIsCancelledAsItIsWokenPassesTheLockOn(t *testing.T) {
	eachOrdered(t, func(s ordered) {
		holder := s.lock(s.on(s.client()))
		c, proxy := rig.Proxied(s, s.server)
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		head, next := enqueue(ctx, s, s.seen, s.on(c)), s.join(s.client())
		rig.Eventually(s, "the head listens", func() bool { return proxy.Subscribers() == 1 })

		// Redis grants to the head, which hears of it neither by message nor by poll.
		message := proxy.On(faultproxy.Mentions("grant "), faultproxy.HoldMessage())
		proxy.On(faultproxy.Script("poll "), faultproxy.Fail("LOADING Redis is loading"))
		unlock(s, holder)
		rig.Eventually(s, "the grant is on its way", func() bool { return message.Fired() > 0 })
		releases := proxy.On(faultproxy.Script("release "), faultproxy.DelayReply(0))
		cancel()
		if o := rig.Receive(s, "the head", head); o.Err == nil {
			unlock(s, o.Hold) // a poll that was already under way found the grant
		} else {
			rig.Is(s, o.Err, context.Canceled)
		}
		message.Release()

		rig.Eventually(s, "the head gives the grant back", func() bool { return releases.Fired() > 0 })
		standing(s, s.seen, 0, granted(s, next))
	})
}

func TestTheHeadEntersWhenNoReleaseComes(t *testing.T) {
	t.Parallel()
	for how, vanish := range map[string]func(s ordered, crash func()){
		"crash":    func(_ ordered, crash func()) { crash() },
		"deletion": func(s ordered, _ func()) { must(s.rdb.Del(s.ctx, s.name).Result()) },
	} {
		t.Run(how, func(t *testing.T) {
			eachOrdered(t, func(s ordered) {
				c, crash := s.mortal(short)
				s.lock(s.on(c))
				head, next := s.join(s.client()), s.join(s.client())
				vanish(s, crash)
				s.drain(granted(s, head), next)
			})
		})
	}
}

func TestFairReentryIgnoresTheQueue(t *testing.T) {
	s := newScene(t)
	m := fairlock.New(s.client(), s.name)
	outer := s.lock(m)
	waiter := enqueue(s.ctx, t, m, m)
	inner, err := m.TryLock(outer.Context())
	rig.Is(t, err, nil)
	equal(t, "count", inspect(t, m).Holders[0].Count, 2)
	unlock(t, inner)
	standing(t, m, 1, outer)
	unlock(t, outer)
	unlock(t, granted(t, waiter))
}

func TestNoDeadlineInAFairQueueLiesBeyondTheLivenessBound(t *testing.T) {
	s := newScene(t)
	m := fairlock.New(s.client(), s.name)
	s.lock(m, keyhold.Lease(time.Hour))
	for range 20 {
		enqueue(s.ctx, t, m, m, keyhold.Lease(time.Hour))
	}
	if left := timeLeft(s.rdb, keys.Space("").Name(s.name).Helper("queue")); left <= 0 || left > livenessBound {
		t.Fatalf("the queue expires in %v", left)
	}
}
