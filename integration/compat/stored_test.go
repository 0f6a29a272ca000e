package compat

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// nothing is the argument of a method that needs none, since net/rpc requires one.
const nothing = false

func TestStoredPermitsOutliveTheirVersion(t *testing.T) {
	everywhere(t, func(t *testing.T, p pair) {
		call[bool](p.first, "SetPermits", 1)
		p.first.stop()

		p.second.lock(peer.OnePermit)
		p.second.isKeptOut(peer.OnePermit)
		if state := call[keyhold.State](p.second, "Inspect", peer.OnePermit); state.Permits != 1 || !state.PermitsStored {
			t.Fatalf("got %+v", state)
		}
		call[bool](p.second, "ResetPermits", nothing)
		p.second.lock(peer.TwoPermits)
	})
}

func TestVersionsCountOneLatchDown(t *testing.T) {
	everywhere(t, func(_ *testing.T, p pair) {
		expect(p.first, "TrySetCount", 3, true)
		expect(p.first, "CountDownAs", "a", 2)
		opened := begin[bool](p.first, "Wait", nothing)

		expect(p.second, "Count", nothing, 2)
		expect(p.second, "TrySetCount", 9, false)
		expect(p.second, "CountDownAs", "a", 2)
		expect(p.second, "CountDownAs", "b", 1)
		expect(p.first, "Count", nothing, 1)
		expect(p.second, "CountDownAs", "c", 0)
		opened()
	})
}

func TestVersionsSpendOneAllowance(t *testing.T) {
	t.Parallel()
	for limit := range peer.Limits {
		t.Run(limit, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p pair) {
				ask := func(by *process, n int, allowed bool, remaining int) {
					t.Helper()
					got := call[ratelimit.Result](by, "AllowN", peer.Events{Limit: limit, N: n})
					// Neither limit regains an event in less than twelve minutes.
					if got.Allowed != allowed || got.Remaining != remaining || !allowed && got.RetryAfter < 10*time.Minute {
						t.Fatalf("%s asked for %d, and got %+v", by.label, n, got)
					}
				}
				ask(p.first, 3, true, 2)
				ask(p.second, 3, false, 2)
				ask(p.second, 2, true, 0)
				ask(p.first, 1, false, 0)
			})
		})
	}
}
