package compat

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// Most callers give up in the queue: the present version's step aside early, and the
// release's stay to the end. Each version's scripts meet what the other left.
func TestAFairlockAtOverloadStaysExclusiveAcrossVersions(t *testing.T) {
	t.Parallel()
	const callers, enough = 20, 20
	bothWays(t, testenv.SingleTopology, func(t *testing.T, p pair) {
		var mu sync.Mutex // guards done, served and refused
		var done []peer.Increment
		served, refused := map[*process]int{}, map[*process]int{}
		ctx, stop := context.WithCancel(t.Context())
		var crowd sync.WaitGroup
		defer crowd.Wait()
		defer stop()
		keepCalling := func(process *process, wait time.Duration) {
			for ctx.Err() == nil {
				var increment peer.Increment
				err := process.rpc.Call("Peer.Increment", peer.Request{Kind: peer.FairLock, Wait: wait}, &increment)
				mu.Lock()
				switch {
				case err == nil:
					done = append(done, increment)
					served[process]++
				case strings.Contains(err.Error(), "busy"):
					refused[process]++
				case !strings.Contains(err.Error(), "overloaded"):
					t.Errorf("%s: %v", process.label, err)
					stop()
				}
				mu.Unlock()
			}
		}
		for _, process := range []*process{p.first, p.second} {
			for i := range callers {
				wait := 20 * time.Millisecond
				if i%5 == 0 {
					wait = rig.Patience // so that some get in, however slow the machine is
				}
				crowd.Go(func() { keepCalling(process, wait) })
			}
		}
		for next := 1; next <= enough; next++ { // a slow machine only has to keep the queue moving
			rig.Eventually(t, "each version has served and refused another", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return t.Failed() || min(served[p.first], served[p.second], refused[p.first], refused[p.second]) >= next
			})
		}
		stop()
		crowd.Wait()
		wantNoIncrementLost(t, done)
	})
}
