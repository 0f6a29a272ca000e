package interleaving_test

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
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
