package compat

import (
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/leader"
)

// shown is what Inspect says of a request of the given kind.
func shown(p *process, kind peer.Kind, owner string) keyhold.Request {
	r := keyhold.Request{Owner: owner, Label: p.label}
	switch kind {
	case peer.Read, peer.Write:
		r.Mode = string(kind)
	case peer.TwoPermits:
		r.Weight = 2
	}
	return r
}

func TestInspectAndForceUnlockReachTheOtherVersion(t *testing.T) {
	forEach(t, singleLocks, func(t *testing.T, c conflict) {
		everywhere(t, func(t *testing.T, p pair) {
			held, granted := p.first.lock(c.held), p.second.await(c.wanted)
			for _, inspector := range []*process{p.first, p.second} {
				var state keyhold.State
				rig.Eventually(t, inspector.label+" sees the waiter", func() bool {
					state = call[keyhold.State](inspector, "Inspect", c.held)
					return len(state.Waiters) == 1
				})
				waiter := state.Waiters[0]
				if len(state.Holders) != 1 || state.Holders[0].Request != shown(p.first, c.held, held.Owner) ||
					state.Holders[0].Count != 1 || state.Holders[0].TTL <= 0 ||
					waiter.Request != shown(p.second, c.wanted, waiter.Owner) {
					t.Fatalf("%s holds as %q, and %s sees %+v", p.first.label, held.Owner, inspector.label, state)
				}
			}

			expect(p.second, "ForceUnlock", c.held, true)
			grant := granted()
			const lost = true
			expect(p.first, "Unlock", held, lost)
			p.second.unlock(grant)
		})
	})
}

func TestTheOtherVersionSeesWhoLeads(t *testing.T) {
	everywhere(t, func(t *testing.T, p pair) {
		term := p.first.lock(peer.Leader)
		want := leader.Leader{Label: p.first.label, Owner: term.Owner, Term: term.Fence}
		// A leader may announce itself after its term has begun.
		rig.Eventually(t, "the leader is known", func() bool {
			var got leader.Leader
			return p.second.rpc.Call("Peer.Leader", peer.Name, &got) == nil && got == want
		})
	})
}
