package scenarios

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// closeFrees fails the test unless the keys are gone when Close returns, since a
// process may exit then.
func closeFrees(t *testing.T, c *keyhold.Client, redis *sim.Service, keys ...string) {
	t.Helper()
	wantErr(t, c.Close(), nil)
	if n := taken(redis, keys...); n != 0 {
		t.Fatalf("Close returned while %d locks that no caller ever held were still taken", n)
	}
}

func TestCloseUndoesAGrantWhoseReplyIsOnItsWay(t *testing.T) {
	forKinds(t, kinds, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c, link := redis.NewClient("a")
		wantErr(t, w.Start(k.new(c, "order")).Hold().Unlock(), nil)
		link.On(sim.Verb("release"), sim.DelayRequest(200*time.Millisecond))
		reply := link.Once(sim.Key("order").And(sim.Verb("join", "try")), sim.HoldReply())
		attempt := w.Start(k.new(c, "order"))
		reply.Await()

		closeFrees(t, c, redis, "order")
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}

// Each multi-lock has a member on the client that closes, whose releases hang,
// and waits on another client. One after the other, they would outlast the test.
func TestCloseFailsWaitingMultiLocksTogether(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		const undoWait = 250 * time.Millisecond
		c, link := warmClient(t, redis, "a")
		last := fairlock.New(newClient(redis, "b"), "z")
		w.Start(last).Hold()
		attempts := make([]*sim.Attempt, 2*patience/undoWait)
		for i := range attempts {
			attempts[i] = w.Start(multilock.New(rlock.New(c, "a"+strconv.Itoa(i)), last))
		}
		awaitWaiters(t, w, last, len(attempts))
		link.On(sim.Verb("release"), sim.HoldRequest())

		wantErr(t, beside(t, c.Close)(), nil)
		for _, attempt := range attempts {
			wantFailure(t, attempt, keyhold.ErrClosed)
		}
	})
}

// waitOnOwnClient returns once a multi-lock has its member "a", and waits for
// "b" on the same client.
func waitOnOwnClient(ctx context.Context, t *testing.T, w *sim.World, redis *sim.Service, c *keyhold.Client) *sim.Attempt {
	t.Helper()
	busy := rlock.New(newClient(redis, "rival"), "b")
	w.Start(busy).Hold()
	attempt := w.StartCall(func(context.Context) (*keyhold.Hold, error) {
		return multilock.New(rlock.New(c, "a"), rlock.New(c, "b")).Lock(ctx)
	})
	awaitWaiters(t, w, busy, 1)
	return attempt
}

// Close waits for the multi-lock, so the multi-lock must not wait for Close.
func TestCloseIsPromptWithAMultiLockWaitingOnTheSameClient(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		attempt := waitOnOwnClient(t.Context(), t, w, redis, c)
		began := w.Now()
		wantErr(t, c.Close(), nil)
		if took := w.Now() - began; took > 200*time.Millisecond {
			t.Errorf("Close took %v", took)
		}
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}

// A laggingContext keeps its caller off the CPU for a moment, the first time
// that it is asked for its error once armed.
type laggingContext struct {
	context.Context
	armed atomic.Bool
}

func (c *laggingContext) Err() error {
	if c.armed.Swap(false) {
		time.Sleep(50 * time.Millisecond)
	}
	return c.Context.Err()
}

func TestCloseFreesAMultiLockWaitingOnTheSameClient(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, ctx := newClient(redis, "a"), &laggingContext{Context: t.Context()}
		attempt := waitOnOwnClient(ctx, t, w, redis, c)
		ctx.armed.Store(true)

		closeFrees(t, c, redis, "a")
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}

func TestCloseFreesAMultiLockThatRechecksItsMembers(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		recheck := link.On(sim.Verb("renew"), sim.HoldReply())
		attempt := w.Start(multilock.New(rlock.New(c, "a"), rlock.New(c, "b")), keyhold.Lease(time.Hour))
		recheck.Await()

		closeFrees(t, c, redis, "a", "b")
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}

func TestCloseFreesAMultiLockThatTriesAnotherClient(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		slow, link := warmClient(t, redis, "slow")
		try := link.On(sim.Verb("try"), sim.HoldReply())
		attempt := w.Start(multilock.New(rlock.New(c, "a"), rlock.New(slow, "b")))
		try.Await()
		w.Until("the first member is taken", func() bool { return len(inspect(t, rlock.New(c, "a")).Holders) == 1 })

		closeFrees(t, c, redis, "a")
		wantFailure(t, attempt, keyhold.ErrClosed)
	})
}
