package interleaving_test

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// Deriving a context from one that is cancelled asks it for its error, which
// makes its hold read the clock and, if the lease is over, end.
func TestNestedContextMadeAsTheLeaseEnds(t *testing.T) {
	t.Parallel()
	mu := rlock.New(rig.Client(t, server(t)), rig.Name())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	outer := rig.Lock(ctx, t, mu, keyhold.Lease(2*time.Second))
	parent := &hookedContext{outer.Context(), func() {}}
	nested := rig.Lock(parent, t, mu)
	cancel()

	leaseEnd := outer.ValidUntil()
	parent.hook = func() { time.Sleep(time.Until(leaseEnd)) } // a pause at the worst moment
	made := make(chan context.Context, 1)
	go func() { made <- nested.Context() }()
	rig.Receive(t, "Context to return", made)
	rig.Is(t, nested.Unlock(), keyhold.ErrLost)
	rig.Is(t, outer.Unlock(), keyhold.ErrLost)
}

func TestReleaseOvertakesTheCountOfAnEarlierUnlock(t *testing.T) {
	t.Parallel()
	for _, kind := range rig.Kinds {
		if kind.Name == "semaphore" {
			continue // it does not re-enter
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			c, proxy := rig.Proxied(t, server(t))
			mu := kind.New(c, rig.Name())
			outer := rig.Lock(t.Context(), t, mu)
			nested := rig.Lock(outer.Context(), t, mu)

			count := proxy.Once(verb("count"), faultproxy.HoldRequest())
			unlocked := unlocking(nested)
			fired(t, count)
			rig.Is(t, outer.Unlock(), nil)
			count.Release()
			rig.Is(t, rig.Receive(t, "the nested Unlock", unlocked), nil)
		})
	}
}
