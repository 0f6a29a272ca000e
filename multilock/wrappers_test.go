package multilock_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// embedding overrides Lock and inherits the rest.
type embedding struct {
	*rlock.Mutex
	before func() error
}

func (e embedding) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	if err := e.before(); err != nil {
		return nil, err
	}
	return e.Mutex.Lock(ctx, opts...)
}

// decorator counts the calls to any Locker. Around nil it is a fake, which grants with no hold.
type decorator struct {
	keyhold.Locker
	locks, tries atomic.Int32
}

func (d *decorator) Lock(ctx context.Context, opts ...keyhold.Option) (h *keyhold.Hold, err error) {
	if d.locks.Add(1); d.Locker != nil {
		h, err = d.Locker.Lock(ctx, opts...)
	}
	return h, err
}

func (d *decorator) TryLock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	d.tries.Add(1)
	return d.Locker.TryLock(ctx, opts...)
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func lock(t *testing.T, l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	t.Helper()
	h, err := l.Lock(t.Context(), append(opts, keyhold.Wait(5*time.Second))...)
	is(t, err, nil)
	return h
}

// taken returns those of the rlocks that Redis has.
func taken(t *testing.T, c *keyhold.Client, names ...string) []string {
	t.Helper()
	return slices.DeleteFunc(names, func(name string) bool {
		state, err := rlock.New(c, name).Inspect(t.Context())
		is(t, err, nil)
		return len(state.Holders) == 0
	})
}

func TestAWrappersOwnLockIsCalledOnce(t *testing.T) {
	c, calls := keyholdtest.New(t), 0
	a := embedding{rlock.New(c, "a"), func() error { calls++; return nil }}
	b := &decorator{Locker: rlock.New(c, "b")}
	m := multilock.New(rlock.New(c, "c"), multilock.New(b), a)
	h := lock(t, m)
	if calls != 1 || b.locks.Load() != 1 || len(taken(t, c, "a", "b", "c")) != 3 {
		t.Fatalf("the wrappers got %d and %d calls, and %v are taken", calls, b.locks.Load(), taken(t, c, "a", "b", "c"))
	}
	if parts := h.Parts(); a.Held(h.Context()) != parts[2] || b.Held(h.Context()) != parts[1] || m.Held(h.Context()) != h {
		t.Error("the hold's context does not lead to its parts")
	}
	is(t, h.Unlock(), nil)

	h, err := m.TryLock(t.Context())
	if is(t, err, nil); b.tries.Load() != 1 {
		t.Errorf("TryLock made %d calls to the member's", b.tries.Load())
	}
	is(t, h.Unlock(), nil)
	if left := taken(t, c, "a", "b", "c"); len(left) > 0 {
		t.Errorf("%v are still taken", left)
	}
}

func TestAWrapperThatRefusesOrPanicsLeavesNothingTaken(t *testing.T) {
	denied := errors.New("denied")
	for name, before := range map[string]func() error{"refuses": func() error { return denied }, "panics": func() error { panic(denied) }} {
		t.Run(name, func(t *testing.T) {
			c := keyholdtest.New(t)
			var err error
			func() {
				defer func() {
					if p, ok := recover().(error); ok {
						err = p
					}
				}()
				_, err = multilock.New(rlock.New(c, "a"), embedding{rlock.New(c, "b"), before}).Lock(t.Context())
			}()
			is(t, err, denied)
			is(t, lock(t, rlock.New(c, "a")).Unlock(), nil)
		})
	}
}

func TestAFakeIsAMember(t *testing.T) {
	c, fake := keyholdtest.New(t), new(decorator)
	for _, members := range [][]keyhold.Locker{{fake}, {fake, rlock.New(c, "a"), fake}} {
		fake.locks.Store(0)
		is(t, multilock.New(members...).Do(t.Context(), func(ctx context.Context) error {
			if parts := keyhold.FromContext(ctx).Parts(); len(parts) != len(members) || parts[0] != nil || fake.locks.Load() == 0 {
				t.Errorf("the parts are %v, after %d calls to the fake", parts, fake.locks.Load())
			}
			return ctx.Err()
		}, keyhold.Lease(time.Minute)), nil)
	}
}

func TestWrappersOfOneLockShareItsHold(t *testing.T) {
	c := keyholdtest.New(t)
	rw := rwlock.New(c, "rates")
	read, write := &decorator{Locker: rw.Read()}, &decorator{Locker: rw.Write()}
	h := lock(t, multilock.New(read, rw.Read(), write))
	if parts := h.Parts(); parts[0] != parts[1] || parts[1] != parts[2] || read.locks.Load() != 1 || write.locks.Load() != 1 {
		t.Fatalf("the parts are %v, after %d and %d calls", parts, read.locks.Load(), write.locks.Load())
	}
	inner, err := write.TryLock(h.Context())
	is(t, err, nil)
	is(t, errors.Join(inner.Unlock(), h.Unlock()), nil)
	is(t, lock(t, rw.Write()).Unlock(), nil)
}

func TestALeaseAndALossReachThroughWrappers(t *testing.T) {
	c := keyholdtest.New(t)
	inner := &decorator{Locker: multilock.New(rlock.New(c, "b"), rlock.New(c, "c"))}
	h := lock(t, multilock.New(&decorator{Locker: rlock.New(c, "a")}, inner), keyhold.Lease(time.Hour))
	if left := time.Until(h.ValidUntil()); left < 50*time.Minute || left > time.Hour {
		t.Errorf("a lease of an hour has %v left", left)
	}
	keyholdtest.Lose(t, h.Parts()[1].Parts()[0])
	is(t, h.Err(), keyhold.ErrLost)
	is(t, h.Parts()[0].Err(), keyhold.ErrLost)
	is(t, h.Unlock(), keyhold.ErrLost)
	is(t, lock(t, multilock.New(rlock.New(c, "a"), rlock.New(c, "b"), rlock.New(c, "c"))).Unlock(), nil)
}

func TestWrappersInOppositeOrdersDoNotDeadlock(t *testing.T) {
	server := keyholdtest.NewServer(t)
	var inside atomic.Int32
	var callers errgroup.Group
	for _, build := range []func(a, m, z keyhold.Locker) keyhold.Locker{
		func(a, m, z keyhold.Locker) keyhold.Locker {
			return multilock.New(&decorator{Locker: z}, m, &decorator{Locker: a})
		},
		func(a, m, z keyhold.Locker) keyhold.Locker { return multilock.New(a, &decorator{Locker: m}, z) },
		func(a, m, z keyhold.Locker) keyhold.Locker {
			return multilock.New(&decorator{Locker: multilock.New(a, z)}, m)
		},
		func(a, m, z keyhold.Locker) keyhold.Locker {
			return multilock.New(z, &decorator{Locker: multilock.New(a, m)})
		},
	} {
		c := server.Client()
		l := build(rlock.New(c, "a"), rlock.New(c, "m"), rlock.New(c, "z"))
		callers.Go(func() (err error) {
			for i := 0; i < 5 && err == nil; i++ {
				err = l.Do(t.Context(), func(context.Context) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						return errors.New("two are inside")
					}
					time.Sleep(time.Millisecond)
					return nil
				}, keyhold.Wait(time.Minute))
			}
			return err
		})
	}
	is(t, callers.Wait(), nil)
}
