// Package rig is the vocabulary that the integration suites share: clients on a
// test deployment, every kind of lock, and waiting for conditions.
package rig

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// Patience bounds a wait for something that should happen at once. It is shorter
// than the default TTL, so that a lease running out cannot pass for it.
const Patience = 20 * time.Second

// Name returns a lock name that no other test uses.
func Name() string { return "test:" + uuid.NewString() }

// On returns a Client on rdb for the length of a test.
func On(t testing.TB, rdb redis.UniversalClient, opts ...keyhold.ClientOption) *keyhold.Client {
	t.Helper()
	c, err := keyhold.New(rdb, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Client returns a Client with its own connections to d.
func Client(t testing.TB, d testenv.Deployment, opts ...keyhold.ClientOption) *keyhold.Client {
	t.Helper()
	return On(t, testenv.Client(t, d), opts...)
}

// Proxied returns a Client all of whose connections to d pass through the proxy.
func Proxied(t testing.TB, d testenv.Deployment, opts ...keyhold.ClientOption) (*keyhold.Client, *faultproxy.Proxy) {
	t.Helper()
	rdb, proxy := testenv.ProxiedClient(t, d)
	return On(t, rdb, opts...), proxy
}

// Eventually fails the test unless condition becomes true within Patience.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %v, still not true: %s", Patience, what)
		}
	}
}

// Receive fails the test unless c delivers within Patience.
func Receive[T any](t testing.TB, what string, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(Patience):
		t.Fatalf("after %v, still waiting for %s", Patience, what)
		panic("unreachable")
	}
}

// Is fails the test unless err matches want, which may be nil.
func Is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// Lock fails the test unless it gets the lock within Patience.
func Lock(ctx context.Context, t testing.TB, l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	t.Helper()
	h, err := l.Lock(ctx, append([]keyhold.Option{keyhold.Wait(Patience)}, opts...)...)
	Is(t, err, nil)
	return h
}

// An Outcome is what a Lock call returned, and when.
type Outcome struct {
	Hold *keyhold.Hold
	Err  error
	At   time.Time
}

// Go calls Lock in a goroutine of its own.
func Go(ctx context.Context, l keyhold.Locker, opts ...keyhold.Option) <-chan Outcome {
	outcome := make(chan Outcome, 1)
	go func() {
		h, err := l.Lock(ctx, opts...)
		outcome <- Outcome{h, err, time.Now()}
	}()
	return outcome
}
