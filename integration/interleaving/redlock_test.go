package interleaving_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

func threeServers(t *testing.T) ([]*keyhold.Client, []*faultproxy.Proxy) {
	t.Helper()
	clients, proxies := make([]*keyhold.Client, 3), make([]*faultproxy.Proxy, 3)
	for i, s := range testenv.NewServers(t, 3) {
		clients[i], proxies[i] = warm(t, s)
	}
	return clients, proxies
}

// Of the first two servers to grant, the one with the lower fence is asked to
// raise it, and hangs. The other two servers are a majority.
func TestRedlockServerHangsBetweenGrantAndRaise(t *testing.T) {
	t.Parallel()
	clients, proxies := threeServers(t)
	first, second := proxies[0].On(verb("raise"), faultproxy.HoldRequest()), proxies[1].On(verb("raise"), faultproxy.HoldRequest())
	third := proxies[2].Once(verb("try"), faultproxy.HoldRequest())
	outcome := rig.Go(t.Context(), redlock.New(clients, rig.Name()), keyhold.Wait(0))
	rig.Eventually(t, "a fence is being raised", func() bool { return first.Fired()+second.Fired()+len(outcome) > 0 })
	third.Release()

	o := rig.Receive(t, "the attempt", outcome)
	rig.Is(t, o.Err, nil)
	rig.Is(t, o.Hold.Unlock(), nil)
}

func TestRedlockWaitEndsDuringALaterAttempt(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	rig.Lock(t.Context(), t, rlock.New(rig.Client(t, d), name))
	c, proxy := warm(t, d)
	var tries atomic.Int32
	later := proxy.On(verb("try").And(func(faultproxy.Command) bool { return tries.Add(1) > 1 }), faultproxy.HoldRequest())

	_, err := redlock.New([]*keyhold.Client{c}, name).Lock(t.Context(), keyhold.Wait(time.Second))
	if !errors.Is(err, keyhold.ErrBusy) && !errors.Is(err, keyhold.ErrUnavailable) {
		t.Fatalf("got error %v", err)
	}
	if later.Fired() > 1 {
		t.Fatal("the call outlasted its Wait, until a request had timed out and been sent again")
	}
}

// With a short TTL, the tombstone has lapsed by the time that the request times out.
func TestRedlockDoesNotAskAgainAfterGivingUp(t *testing.T) {
	t.Parallel()
	const requestTimeout = time.Second
	d, name := server(t), rig.Name()
	c, proxy := warm(t, d, keyhold.WithTTL(300*time.Millisecond))
	lost := proxy.Once(verb("try"), faultproxy.HoldRequest())
	w := startWaiter(t, redlock.New([]*keyhold.Client{c}, name), keyhold.Lease(time.Hour))
	fired(t, lost)
	w.giveUp(t)

	time.Sleep(2 * requestTimeout)
	state, err := rlock.New(c, name).Inspect(t.Context())
	rig.Is(t, err, nil)
	if len(state.Holders) > 0 {
		t.Fatalf("a cancelled call holds the lock: %+v", state)
	}
}

// All servers are far away, and the one that refuses is the farthest.
func TestRedlockMinorityRefusesWhileTheFenceIsRaised(t *testing.T) {
	t.Parallel()
	const roundTrip = 600 * time.Millisecond
	clients, proxies := threeServers(t)
	name := rig.Name()
	rig.Lock(t.Context(), t, rlock.New(clients[2], name))
	for i, delay := range []time.Duration{roundTrip, roundTrip, roundTrip + roundTrip/6} {
		proxies[i].On(faultproxy.Script(name), faultproxy.DelayReply(delay))
	}
	h, err := redlock.New(clients, name).TryLock(t.Context())
	rig.Is(t, err, nil)
	rig.Is(t, h.Unlock(), nil)
}

// The caller wakes to find both a refusal and the end of its context. Which of
// them it sees first is random, hence the rounds.
func TestRedlockCancelledAsItIsRefused(t *testing.T) {
	t.Parallel()
	c, name := rig.Client(t, server(t)), rig.Name()
	rig.Lock(t.Context(), t, rlock.New(c, name))
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		late := &hookedContext{ctx, func() {
			time.Sleep(20 * time.Millisecond)
			cancel()
		}}
		_, err := redlock.New([]*keyhold.Client{c}, name).Lock(late)
		rig.Is(t, err, context.Canceled)
	}
}
