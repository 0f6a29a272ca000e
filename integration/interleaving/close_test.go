package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// A process may exit as soon as Close returns.
func TestCloseUndoesAGrantWhoseReplyIsOnItsWay(t *testing.T) {
	t.Parallel()
	for _, kind := range rig.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			d, name := server(t), rig.Name()
			rdb := testenv.Client(t, d)
			c, proxy := rig.Proxied(t, d)
			rig.Is(t, rig.Lock(t.Context(), t, kind.New(c, name)).Unlock(), nil)
			proxy.On(verb("release"), faultproxy.DelayRequest(200*time.Millisecond))
			asking := faultproxy.HasArg(name).And(func(command faultproxy.Command) bool {
				return verb("join")(command) || verb("try")(command)
			})
			reply := proxy.Once(asking, faultproxy.HoldReply())
			waiting := rig.Go(t.Context(), kind.New(c, name))
			answered(t, reply)

			rig.Is(t, c.Close(), nil)
			keys, err := rdb.Exists(t.Context(), name).Result()
			rig.Is(t, err, nil)
			if keys != 0 {
				t.Fatal("Close returned while a lock that no caller ever held was still taken")
			}
			rig.Is(t, rig.Receive(t, "the waiter", waiting).Err, keyhold.ErrClosed)
		})
	}
}

// Each multi-lock has a member on the client that closes, whose releases hang,
// and waits on another client. One after the other, they would outlast the test.
func TestCloseFailsWaitingMultiLocksTogether(t *testing.T) {
	t.Parallel()
	const tidyWait = 250 * time.Millisecond
	d := server(t)
	c, proxy := warm(t, d)
	last := fairlock.New(rig.Client(t, d), "z"+rig.Name())
	rig.Lock(t.Context(), t, last)
	waiting := make([]<-chan rig.Outcome, 2*rig.Patience/tidyWait)
	for i := range waiting {
		waiting[i] = rig.Go(t.Context(), multilock.New(rlock.New(c, "a"+rig.Name()), last))
	}
	queued(t, last.Inspect, len(waiting))
	proxy.On(verb("release"), faultproxy.HoldRequest())

	closed := make(chan error, 1)
	go func() { closed <- c.Close() }()
	rig.Is(t, rig.Receive(t, "Close", closed), nil)
	for _, outcome := range waiting {
		rig.Is(t, rig.Receive(t, "a waiter", outcome).Err, keyhold.ErrClosed)
	}
}
