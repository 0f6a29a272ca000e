package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// wrapped is a user's type that changes nothing.
type wrapped struct{ keyhold.Locker }

// withDefault passes the options on, after one of its own.
type withDefault struct {
	keyhold.Locker
	option keyhold.Option
}

func (d withDefault) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return d.Locker.Lock(ctx, append([]keyhold.Option{d.option}, opts...)...)
}

// withTimeout bounds each call by a context of its own.
type withTimeout struct{ keyhold.Locker }

func (d withTimeout) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return d.Locker.Lock(ctx, opts...)
}

// busyFake is a lock that someone else has. Like any user's type, it cannot read an Option.
type busyFake struct{ keyhold.Locker }

func (busyFake) Lock(ctx context.Context, _ ...keyhold.Option) (*keyhold.Hold, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (busyFake) TryLock(context.Context, ...keyhold.Option) (*keyhold.Hold, error) {
	return nil, keyhold.ErrBusy
}

// freeFake grants with no hold.
type freeFake struct{ keyhold.Locker }

func (freeFake) Lock(context.Context, ...keyhold.Option) (*keyhold.Hold, error) { return nil, nil }

func TestAWrappersMinHoldAppliesInAMultiLock(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		job := withDefault{rlock.New(c, "job"), keyhold.MinHold(time.Minute)}
		wantErr(t, w.Start(multilock.New(job, rlock.New(c, "other"))).Hold().Unlock(), nil)
		wantFailure(t, startTry(w, rlock.New(newClient(redis, "late"), "job")), keyhold.ErrBusy)
	})
}

func TestWrappedMultiLocksThatOverlapDoNotWaitForEachOther(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		x, y, z := rlock.New(c, "x"), rlock.New(c, "y"), rlock.New(c, "z")
		both := multilock.New(wrapped{multilock.New(x, y)}, wrapped{multilock.New(y, z)})
		wantFailure(t, w.Start(both, keyhold.Wait(10*time.Second)), keyhold.ErrInvalid)
	})
}

func TestWrappedPermitsThatExceedTheLimitAreInvalid(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		two := semaphore.New(newClient(redis, "a"), "s", 3).Weight(2)
		wantFailure(t, w.Start(multilock.New(two, two), keyhold.Wait(10*time.Second)), keyhold.ErrInvalid)
		wantFailure(t, w.Start(multilock.New(wrapped{two}, wrapped{two}), keyhold.Wait(10*time.Second)), keyhold.ErrInvalid)
	})
}

func TestNothingIsHeldWhileAFakeIsAwaited(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		attempt := w.Start(multilock.New(rlock.New(newClient(redis, "a"), "a"), busyFake{}))
		defer attempt.Cancel()
		if time.Sleep(5 * time.Second); taken(redis, "a") > 0 {
			t.Fatal("a member is held while the fake is waited for")
		}
	})
}

func TestWaitBoundsTheWaitForAFake(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		m := multilock.New(rlock.New(newClient(redis, "a"), "a"), busyFake{})
		wantFailure(t, w.Start(m, keyhold.Wait(time.Second)), keyhold.ErrBusy)
	})
}

func TestALeaseEndsAMultiLockOfFakes(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		hold := w.Start(multilock.New(freeFake{}), keyhold.Lease(time.Second)).Hold()
		time.Sleep(2 * time.Second)
		wantErr(t, hold.Err(), keyhold.ErrLost)
	})
}

func TestTwoWrappersOfOneLockMayEndTheirOwnContexts(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		account := withTimeout{rlock.New(newClient(redis, "a"), "account")}
		wantErr(t, w.Start(multilock.New(account, account)).Hold().Unlock(), nil)
	})
}

func TestOutageWhileAWrappedMultiLockIsRechecked(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		for range 8 {
			link.Once(sim.Verb("renew"), loading)
		}
		inner := wrapped{multilock.New(rlock.New(c, "a"), rlock.New(c, "b"))}
		wantErr(t, w.Start(multilock.New(inner)).Hold().Unlock(), nil)
	})
}

func TestCloseFailsAMultiLockThatHasTheClientInAWrappedMultiLock(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		w.Start(rlock.New(newClient(redis, "rival"), "a")).Hold()
		open, closed := newClient(redis, "open"), newClient(redis, "closed")
		attempt := w.Start(multilock.New(rlock.New(open, "a"), wrapped{multilock.New(rlock.New(closed, "b"))}))
		wantPending(t, attempt)
		wantErr(t, closed.Close(), nil)
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}

type role string

// accountIn locks the account that has a role in the request's context.
type accountIn struct {
	keyhold.Locker
	client *keyhold.Client
	role   role
}

func (a accountIn) of(ctx context.Context) keyhold.Locker {
	id, _ := ctx.Value(a.role).(string)
	return rlock.New(a.client, "account:"+id)
}

func (a accountIn) Held(ctx context.Context) *keyhold.Hold { return a.of(ctx).Held(ctx) }

func (a accountIn) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	return a.of(ctx).Lock(ctx, opts...)
}

// To New, whose context names no account, both members lead to the same lock.
func TestWrappersThatOnlySeemToShareALockAreInvalid(t *testing.T) {
	scenario(t, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		ctx := context.WithValue(context.WithValue(t.Context(), role("from"), "1"), role("to"), "2")
		_, err := multilock.New(accountIn{client: c, role: "from"}, accountIn{client: c, role: "to"}).Lock(ctx)
		if wantErr(t, err, keyhold.ErrInvalid); taken(redis, "account:1", "account:2") > 0 {
			t.Fatal("a member is still taken")
		}
	})
}
