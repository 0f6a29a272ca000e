package interleaving_test

import (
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

// Of the first two servers to grant, the one with the lower fence is asked to
// raise it, and hangs. The other two servers are a majority.
func TestRedlockServerHangsBetweenGrantAndRaise(t *testing.T) {
	t.Parallel()
	clients, proxies := make([]*keyhold.Client, 3), make([]*faultproxy.Proxy, 3)
	for i, s := range testenv.NewServers(t, 3) {
		clients[i], proxies[i] = warm(t, s)
	}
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
