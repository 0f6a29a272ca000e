package kinds

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/semaphore"
)

func (s scene) sem(permits int, opts ...keyhold.ClientOption) *semaphore.Semaphore {
	return semaphore.New(s.client(opts...), s.name, permits)
}

func TestWeightsAddUpToThePermits(t *testing.T) {
	s := newScene(t)
	a, b := s.sem(5), s.sem(5)
	three := try(t, a.Weight(3))
	tryFails(t, b.Weight(3), keyhold.ErrBusy)
	two := try(t, b.Weight(2))
	tryFails(t, a, keyhold.ErrBusy)
	unlock(t, three)
	tryFails(t, a.Weight(4), keyhold.ErrBusy)
	unlock(t, try(t, a.Weight(3)), two)
	unlock(t, try(t, b.Weight(5)))
	equal(t, "the key exists", exists(s.rdb, s.name), false)
}

func TestTheLargestSemaphoreCountsExactly(t *testing.T) {
	s := newScene(t)
	sem := s.sem(math.MaxInt32)
	most, last := try(t, sem.Weight(math.MaxInt32-1)), try(t, sem)
	tryFails(t, sem, keyhold.ErrBusy)
	unlock(t, most, last)
	unlock(t, try(t, sem.Weight(math.MaxInt32)))
}

func TestWeightInUseNeverExceedsThePermits(t *testing.T) {
	const permits = 5
	s := newScene(t)
	var inUse atomic.Int32
	var workers errgroup.Group
	for range 2 {
		sem := s.sem(permits)
		for weight := int32(1); weight <= permits; weight++ {
			workers.Go(func() (err error) {
				for i := 0; i < 20 && err == nil; i++ {
					err = sem.Weight(int(weight)).Do(s.ctx, func(context.Context) error {
						defer inUse.Add(-weight)
						if n := inUse.Add(weight); n > permits {
							return fmt.Errorf("%d permits are in use", n)
						}
						time.Sleep(time.Millisecond)
						return nil
					}, keyhold.Wait(rig.Patience))
				}
				return err
			})
		}
	}
	rig.Is(t, workers.Wait(), nil)
}

func TestLightRequestsDoNotOvertakeAHeavyOne(t *testing.T) {
	s := newScene(t)
	sem := s.sem(4)
	first, second := s.lock(sem), s.lock(sem)
	heavy := enqueue(s.ctx, t, sem, s.sem(4).Weight(4))
	tryFails(t, sem, keyhold.ErrBusy)
	one, two, last := enqueue(s.ctx, t, sem, sem), enqueue(s.ctx, t, sem, sem.Weight(2)), enqueue(s.ctx, t, sem, sem.Weight(2))
	unlock(t, first)
	standing(t, sem, 4, second)
	unlock(t, second)
	unlock(t, granted(t, heavy))
	light := granted(t, one)
	standing(t, sem, 1, light, granted(t, two))
	unlock(t, light)
	granted(t, last)
}

func TestAHeavyWaiterThatGivesUpLetsTheLightOnesIn(t *testing.T) {
	s := newScene(t)
	sem := s.sem(3)
	holder := s.lock(sem)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	heavy := enqueue(ctx, t, sem, s.sem(3).Weight(3))
	a, b := enqueue(s.ctx, t, sem, sem), enqueue(s.ctx, t, sem, sem)
	cancel()
	refused(t, heavy, context.Canceled)
	standing(t, sem, 0, holder, granted(t, a), granted(t, b))
}

func TestACrashReturnsExactlyItsOwnPermits(t *testing.T) {
	s := newScene(t)
	c, crash := s.mortal(short)
	dead := s.lock(semaphore.New(c, s.name, 2))
	sem := s.sem(2, short)
	live := s.lock(sem)
	first := enqueue(s.ctx, t, sem, sem)
	enqueue(s.ctx, t, sem, sem)
	crash()
	heir := granted(t, first)
	rig.Is(t, dead.Err(), keyhold.ErrLost)
	outlives(t, live, 2*shortTTL)
	standing(t, sem, 1, live, heir)
}

func TestPermitsDoNotAppearFromNowhere(t *testing.T) {
	s := newScene(t)
	c, proxy := rig.Proxied(t, s.server)
	twice := proxy.On(faultproxy.Script(s.name), faultproxy.Duplicate())
	sem, other := semaphore.New(c, s.name, 3), s.sem(3)
	kept, spent, expired := s.lock(sem), s.lock(sem), s.lock(sem, keyhold.Lease(time.Second))
	lost(t, expired)
	second := s.lock(other)
	unlock(t, spent)
	third := try(t, other)

	rig.Is(t, spent.Unlock(), keyhold.ErrReleased)
	rig.Is(t, expired.Unlock(), keyhold.ErrLost)
	tryFails(t, s.sem(3), keyhold.ErrBusy)
	standing(t, other, 0, kept, second, third)
	if twice.Fired() < 4 {
		t.Fatalf("only %d calls ran twice", twice.Fired())
	}
}

func TestEachCallerIsCheckedAgainstItsOwnPermits(t *testing.T) {
	s := newScene(t)
	small, large := s.sem(1), s.sem(2)
	first := try(t, large)
	tryFails(t, small, keyhold.ErrBusy)
	unlock(t, try(t, large), first)
	unlock(t, try(t, small))
}

func TestSetPermitsReplacesEveryCallersLimitUntilReset(t *testing.T) {
	s := newScene(t)
	sem, admin := s.sem(1), s.sem(100)
	limitIs := func(permits int, stored bool) {
		t.Helper()
		state := inspect(t, sem)
		equal(t, "permits", state.Permits, permits)
		equal(t, "stored", state.PermitsStored, stored)
	}
	limitIs(1, false)
	holder := s.lock(sem)
	a, b := enqueue(s.ctx, t, sem, sem), enqueue(s.ctx, t, sem, sem)
	rig.Is(t, admin.SetPermits(s.ctx, 3), nil)
	limitIs(3, true)
	tryFails(t, admin, keyhold.ErrBusy)
	unlock(t, granted(t, a), granted(t, b), holder)

	limitIs(3, true) // with nobody inside
	unlock(t, try(t, sem.Weight(3)))
	tryFails(t, admin.Weight(4), keyhold.ErrInvalid)

	rig.Is(t, admin.ResetPermits(s.ctx), nil)
	limitIs(1, false)
	tryFails(t, sem.Weight(3), keyhold.ErrInvalid)
	equal(t, "keys left", len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())), 0)
}

func TestHoldersStayWhenTheLimitShrinks(t *testing.T) {
	s := newScene(t)
	sem := s.sem(4, short)
	heavy, light := s.lock(sem.Weight(3)), s.lock(sem)
	waiter := enqueue(s.ctx, t, sem, sem)
	rig.Is(t, sem.SetPermits(s.ctx, 1), nil)
	outlives(t, heavy, shortTTL+time.Second)
	unlock(t, heavy)
	standing(t, sem, 1, light)
	unlock(t, light)
	standing(t, sem, 0, granted(t, waiter))
}

func TestALimitOfZeroAdmitsNobodyAndKeepsTheQueue(t *testing.T) {
	t.Parallel()
	for how, reopen := range map[string]func(*semaphore.Semaphore, context.Context) error{
		"set":   func(sem *semaphore.Semaphore, ctx context.Context) error { return sem.SetPermits(ctx, 2) },
		"reset": (*semaphore.Semaphore).ResetPermits,
	} {
		t.Run(how, func(t *testing.T) {
			s := newScene(t)
			sem := s.sem(2)
			holder := s.lock(sem)
			early := enqueue(s.ctx, t, sem, sem.Weight(2))
			rig.Is(t, sem.SetPermits(s.ctx, 0), nil)
			unlock(t, holder)
			tryFails(t, sem, keyhold.ErrBusy)
			enqueue(s.ctx, t, sem, sem)
			standing(t, sem, 2)
			equal(t, "permits", inspect(t, sem).Permits, 0)
			rig.Is(t, reopen(sem, s.ctx), nil)
			standing(t, sem, 1, granted(t, early))
		})
	}
}

func TestAQueuedWeightAboveANewLimitFails(t *testing.T) {
	s := newScene(t)
	sem := s.sem(5)
	holder := s.lock(sem.Weight(5))
	var queue []<-chan rig.Outcome
	for _, weight := range []int{4, 2, 3, 1} {
		queue = append(queue, enqueue(s.ctx, t, sem, sem.Weight(weight)))
	}
	rig.Is(t, s.sem(5).SetPermits(s.ctx, 2), nil)
	refused(t, queue[0], keyhold.ErrInvalid)
	refused(t, queue[2], keyhold.ErrInvalid)
	standing(t, sem, 2, holder)
	unlock(t, holder)
	standing(t, sem, 1, granted(t, queue[1]))
}

func TestAQueuedWeightAboveANewLimitFailsWithoutPubSub(t *testing.T) {
	s := newScene(t)
	c, proxy := rig.Proxied(t, s.server)
	proxy.On(faultproxy.Any(), faultproxy.DropMessage())
	sem := semaphore.New(c, s.name, 5)
	s.lock(sem.Weight(5))
	enqueue(s.ctx, t, sem, sem)
	heavy := enqueue(s.ctx, t, sem, sem.Weight(4))
	rig.Is(t, s.sem(5).SetPermits(s.ctx, 2), nil)
	refused(t, heavy, keyhold.ErrInvalid)
}

func TestAQueuedWeightAboveItsOwnPermitsFailsOnReset(t *testing.T) {
	s := newScene(t)
	sem := s.sem(2)
	rig.Is(t, sem.SetPermits(s.ctx, 5), nil)
	s.lock(sem.Weight(5))
	heavy := enqueue(s.ctx, t, sem, sem.Weight(3))
	rig.Is(t, sem.ResetPermits(s.ctx), nil)
	refused(t, heavy, keyhold.ErrInvalid)
}

func TestALateSetPermitsDoesNotUndoTheNext(t *testing.T) {
	s := newScene(t)
	c, proxy := rig.Proxied(t, s.server)
	sem := semaphore.New(c, s.name, 1)
	rig.Is(t, sem.SetPermits(s.ctx, 2), nil)
	stuck := proxy.Once(faultproxy.Script("resize "), faultproxy.HoldRequest())
	rig.Is(t, sem.SetPermits(s.ctx, 100), nil) // by its second attempt
	rig.Is(t, sem.SetPermits(s.ctx, 3), nil)
	stuck.Release()
	equal(t, "the late call failed", must(stuck.Replies(s.ctx))[0].Failed(), false)
	equal(t, "permits", inspect(t, sem).Permits, 3)
}

func TestBadPermitsAndWeightsAreInvalid(t *testing.T) {
	s := newScene(t)
	sem := s.sem(3)
	for _, l := range []keyhold.Locker{s.sem(0), s.sem(-1), sem.Weight(0), sem.Weight(-1), sem.Weight(4), sem.Weight(math.MaxInt)} {
		refused(t, rig.Go(s.ctx, l), keyhold.ErrInvalid)
	}
	rig.Is(t, sem.SetPermits(s.ctx, -1), keyhold.ErrInvalid)
	equal(t, "keys left", len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())), 0)
}
