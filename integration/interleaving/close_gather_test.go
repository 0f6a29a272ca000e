package interleaving_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// A laggingContext keeps its caller off the CPU for a moment, the first time
// that it is asked for its error once armed.
type laggingContext struct {
	context.Context
	armed atomic.Bool
	lag   sync.Once
}

func (c *laggingContext) Err() error {
	if c.armed.Load() {
		c.lag.Do(func() { time.Sleep(50 * time.Millisecond) })
	}
	return c.Context.Err()
}

// closeFrees fails the test unless the names are free when Close returns.
func closeFrees(t *testing.T, c *keyhold.Client, d testenv.Deployment, names ...string) {
	t.Helper()
	rdb := testenv.Client(t, d)
	rig.Is(t, rdb.Ping(t.Context()).Err(), nil)
	rig.Is(t, c.Close(), nil)
	taken, err := rdb.Exists(t.Context(), names...).Result()
	rig.Is(t, err, nil)
	if taken != 0 {
		t.Fatalf("Close returned while %d members that no caller ever held were still taken", taken)
	}
}

// waitOnOwnClient returns once a multi-lock has its first member, and waits for
// its last on the same client.
func waitOnOwnClient(ctx context.Context, t *testing.T, c *keyhold.Client, d testenv.Deployment) (first string, outcome <-chan rig.Outcome) {
	t.Helper()
	name := rig.Name()
	first, last := name+":a", name+":b"
	busy := rlock.New(rig.Client(t, d), last)
	rig.Lock(t.Context(), t, busy)
	outcome = rig.Go(ctx, multilock.New(rlock.New(c, first), rlock.New(c, last)))
	queued(t, busy.Inspect, 1)
	return first, outcome
}

// Close waits for the multi-lock, so the multi-lock must not wait for Close.
func TestCloseIsPromptWithAMultiLockWaitingOnTheSameClient(t *testing.T) {
	t.Parallel()
	d := server(t)
	rig.AtBest(t, "the time that Close takes", 200*time.Millisecond, func() time.Duration {
		c := rig.Client(t, d)
		_, outcome := waitOnOwnClient(t.Context(), t, c, d)
		began := time.Now()
		rig.Is(t, c.Close(), nil)
		took := time.Since(began)
		rig.Is(t, rig.Receive(t, "the multi-lock", outcome).Err, keyhold.ErrClosed)
		return took
	})
}

func TestCloseFreesAMultiLockWaitingOnTheSameClient(t *testing.T) {
	t.Parallel()
	d := server(t)
	c, ctx := rig.Client(t, d), &laggingContext{Context: t.Context()}
	first, outcome := waitOnOwnClient(ctx, t, c, d)
	ctx.armed.Store(true)

	closeFrees(t, c, d, first)
	rig.Is(t, rig.Receive(t, "the multi-lock", outcome).Err, keyhold.ErrClosed)
}

func TestCloseFreesAMultiLockThatRechecksItsMembers(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	first, last := name+":a", name+":b"
	c, proxy := warm(t, d)
	recheck := proxy.On(verb("renew"), faultproxy.HoldReply())
	outcome := rig.Go(t.Context(), multilock.New(rlock.New(c, first), rlock.New(c, last)), keyhold.Lease(time.Hour))
	fired(t, recheck)

	closeFrees(t, c, d, first, last)
	rig.Is(t, rig.Receive(t, "the multi-lock", outcome).Err, keyhold.ErrClosed)
}

func TestCloseFreesAMultiLockThatTriesAnotherClient(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	first, last := name+":a", name+":b"
	c, _ := warm(t, d)
	slow, proxy := warm(t, d)
	try := proxy.On(verb("try"), faultproxy.HoldReply())
	outcome := rig.Go(t.Context(), multilock.New(rlock.New(c, first), rlock.New(slow, last)))
	fired(t, try)
	rig.Eventually(t, "the first member is taken", func() bool {
		state, err := rlock.New(c, first).Inspect(t.Context())
		return err == nil && len(state.Holders) == 1
	})

	closeFrees(t, c, d, first)
	rig.Is(t, rig.Receive(t, "the multi-lock", outcome).Err, keyhold.ErrClosed)
}
