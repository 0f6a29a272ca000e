package interleaving_test

import (
	"context"
	"sync"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// loading is an outage that fails a call at once, without running it.
var loading = faultproxy.Fail("LOADING Redis is loading the dataset in memory")

// verb matches the script runs that have a call of that verb.
func verb(name string) faultproxy.Matcher { return faultproxy.Script(name + " ") }

func server(t *testing.T) testenv.Deployment {
	t.Helper()
	return testenv.Shared(t, testenv.SingleTopology)
}

// warm returns a proxied client that has reached d, where rlock's script is loaded.
func warm(t *testing.T, d testenv.Deployment, opts ...keyhold.ClientOption) (*keyhold.Client, *faultproxy.Proxy) {
	t.Helper()
	c, proxy := rig.Proxied(t, d, opts...)
	_, err := rlock.New(c, rig.Name()).Inspect(t.Context())
	rig.Is(t, err, nil)
	return c, proxy
}

func fired(t *testing.T, rule *faultproxy.Rule) {
	t.Helper()
	rig.Eventually(t, "the rule has fired", func() bool { return rule.Fired() > 0 })
}

// answered waits until the rule has fired, and the server has run what it fired on.
func answered(t *testing.T, rule *faultproxy.Rule) {
	t.Helper()
	fired(t, rule)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	_, err := rule.Replies(ctx)
	rig.Is(t, err, nil)
}

func queued(t *testing.T, inspect func(context.Context) (keyhold.State, error), waiters int) {
	t.Helper()
	rig.Eventually(t, "the waiters are in the queue", func() bool {
		state, err := inspect(t.Context())
		return err == nil && len(state.Waiters) == waiters
	})
}

func unlocking(h *keyhold.Hold) <-chan error {
	unlocked := make(chan error, 1)
	go func() { unlocked <- h.Unlock() }()
	return unlocked
}

// A hookedContext runs a function whenever it is asked for its channel.
type hookedContext struct {
	context.Context
	hook func()
}

func (c *hookedContext) Done() <-chan struct{} {
	c.hook()
	return c.Context.Done()
}

// A waiter is a call to Lock that is under way.
type waiter struct {
	outcome <-chan rig.Outcome
	cancel  context.CancelFunc
}

// startWaiter returns once the call waits, so that waiters line up in a known order.
func startWaiter(t *testing.T, l keyhold.Locker, opts ...keyhold.Option) waiter {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	waiting := make(chan struct{})
	outcome := rig.Go(&hookedContext{ctx, sync.OnceFunc(func() { close(waiting) })}, l, opts...)
	rig.Receive(t, "the call to wait", waiting)
	return waiter{outcome, cancel}
}

func (w waiter) giveUp(t *testing.T) {
	t.Helper()
	w.cancel()
	rig.Is(t, rig.Receive(t, "the cancelled call", w.outcome).Err, context.Canceled)
}
