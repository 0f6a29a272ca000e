package compat

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestAHolderKeepsTheOtherVersionOut(t *testing.T) {
	forEach(t, conflicts, func(t *testing.T, c conflict) {
		everywhere(t, func(_ *testing.T, p pair) {
			held := p.first.lock(c.held)
			p.second.isKeptOut(c.wanted)
			p.first.unlock(held)
			p.second.unlock(p.second.lock(c.wanted))
		})
	})
}

func TestReadersOfBothVersionsAreInTogether(t *testing.T) {
	everywhere(t, func(_ *testing.T, p pair) {
		first, second := p.first.lock(peer.Read), p.second.lock(peer.Read)
		p.first.unlock(first)
		p.first.isKeptOut(peer.Write)
		p.second.unlock(second)
		p.first.unlock(p.first.lock(peer.Write))
	})
}

func TestPermitsOfBothVersionsAddUp(t *testing.T) {
	everywhere(t, func(_ *testing.T, p pair) {
		p.first.lock(peer.TwoPermits)
		last := p.second.lock(peer.OnePermit)
		p.first.isKeptOut(peer.OnePermit)
		p.second.unlock(last)
		p.first.lock(peer.OnePermit)
	})
}

func TestAWaiterIsWokenByTheOtherVersionsMessage(t *testing.T) {
	// A waiter polls once a second, so only a message can let it in sooner after a poll.
	const beforeNextPoll = 900 * time.Millisecond
	forEach(t, conflicts, func(t *testing.T, c conflict) {
		t.Parallel()
		bothWays(t, testenv.SingleTopology, func(t *testing.T, p pair) {
			addresses := p.addresses()
			proxy, err := faultproxy.Start(addresses[0][0])
			rig.Is(t, err, nil)
			t.Cleanup(func() { proxy.Close() })
			addresses[0] = []string{proxy.Addr()}
			waiter, pulse := p.secondVersion.run(t, p.prefix, addresses), rig.NewPulse(proxy, peer.Name)
			rig.AtBest(t, "the time from the last poll to the grant", beforeNextPoll, func() time.Duration {
				held := p.first.lock(c.held)
				asked := proxy.Count(faultproxy.Script(peer.Name))
				granted := waiter.await(c.wanted)
				rig.Fired(t, asked, 1)
				polled := pulse.Lull(t)
				p.first.unlock(held)
				grant := granted()
				took := time.Since(polled)
				waiter.unlock(grant)
				return took
			})
		})
	})
}

func TestFencesRiseAcrossVersionsWhileTheClockIsBehind(t *testing.T) {
	forEach(t, conflicts, func(t *testing.T, c conflict) {
		everywhere(t, func(t *testing.T, p pair) {
			before := p.first.lock(c.held)
			// The clock alone would make fences rise, even if the versions shared no counter.
			ahead := before.Fence + time.Hour.Microseconds()
			p.setFenceCounters(t, ahead)
			p.first.unlock(before)
			second := p.second.lock(c.wanted)
			p.second.unlock(second)
			if third := p.first.lock(c.held); second.Fence <= ahead || third.Fence <= second.Fence {
				t.Fatalf("after %d came %d and %d", ahead, second.Fence, third.Fence)
			}
		})
	})
}

func (p pair) setFenceCounters(t *testing.T, fence int64) {
	for _, d := range p.deployments {
		primaries, err := d.Primaries(t.Context())
		rig.Is(t, err, nil)
		for _, server := range primaries {
			counters, err := server.Admin().Keys(t.Context(), p.prefix+"keyhold:*:fence").Result()
			rig.Is(t, err, nil)
			for _, key := range counters {
				rig.Is(t, server.Admin().Set(t.Context(), key, fence, time.Hour).Err(), nil)
			}
		}
	}
}

func TestContendingVersionsLoseNoIncrement(t *testing.T) {
	const waves, each = 4, 3
	forEach(t, conflicts, func(t *testing.T, c conflict) {
		everywhere(t, func(t *testing.T, p pair) {
			var done []peer.Increment
			for range waves {
				var pending []func() peer.Increment
				for i := range each {
					for process, kind := range map[*process]peer.Kind{p.first: c.held, p.second: c.wanted} {
						// Two readers would not exclude each other.
						if kind != peer.Read || i == 0 {
							pending = append(pending, begin[peer.Increment](process, "Increment", peer.Request{Kind: kind, Wait: rig.Patience}))
						}
					}
				}
				for _, reply := range pending {
					done = append(done, reply())
				}
			}
			wantNoIncrementLost(t, done)
		})
	})
}

func wantNoIncrementLost(t *testing.T, done []peer.Increment) {
	t.Helper()
	slices.SortFunc(done, func(a, b peer.Increment) int { return cmp.Compare(a.Fence, b.Fence) })
	for i, increment := range done {
		if increment.Value != i+1 || i > 0 && increment.Fence == done[i-1].Fence {
			t.Fatalf("in the order of their fences, the holders wrote %v", done)
		}
	}
}
