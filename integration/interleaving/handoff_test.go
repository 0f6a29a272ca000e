package interleaving_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// There are enough readers that one a second would outlast the test's patience.
func TestConfirmationsOfManyGrantsFailTogether(t *testing.T) {
	t.Parallel()
	const readers = 40
	d, name := server(t), rig.Name()
	writing := rwlock.New(rig.Client(t, d), name)
	writer := rig.Lock(t.Context(), t, writing.Write())
	c, proxy := rig.Proxied(t, d)
	outcomes := make([]<-chan rig.Outcome, readers)
	for i := range outcomes {
		outcomes[i] = rig.Go(t.Context(), rwlock.New(c, name).Read(), keyhold.MaxHold(time.Hour))
	}
	queued(t, writing.Inspect, readers)
	rig.Eventually(t, "the readers listen", func() bool { return proxy.Subscribers() == 1 })

	outage := proxy.On(verb("poll"), loading)
	rig.Is(t, writer.Unlock(), nil)
	rig.Eventually(t, "every reader has tried to confirm its grant", func() bool {
		owners := map[string]bool{}
		for _, command := range outage.Commands() {
			for _, arg := range command.Args {
				if strings.HasPrefix(arg, c.ID()) {
					owners[arg] = true
				}
			}
		}
		return len(owners) == readers
	})
	outage.Remove()

	rig.Eventually(t, "every reader is in", func() bool {
		in := 0
		for _, outcome := range outcomes {
			in += len(outcome)
		}
		return in == readers
	})
	for _, outcome := range outcomes {
		rig.Is(t, (<-outcome).Hold.Unlock(), nil)
	}
}

// Under overload the oldest waiter is always about to give up. A grant that was
// asked for on its terms is no use to the next, who has to ask again.
func TestTurnEndsAlthoughNoGrantIsUsed(t *testing.T) {
	t.Parallel()
	const rounds, roundTrip = 10, 25 * time.Millisecond // each longer than a turn
	d, name := server(t), rig.Name()
	c, proxy := warm(t, d)
	reply := proxy.Once(verb("join"), faultproxy.HoldReply())
	waiters := make([]waiter, rounds+1)
	for i := range waiters {
		waiters[i] = startWaiter(t, rlock.New(c, name), keyhold.Lease(time.Minute+time.Duration(i)*time.Second))
	}
	answered(t, reply)
	mu := rlock.New(rig.Client(t, d), name)
	rival := rig.Go(t.Context(), mu)
	queued(t, mu.Inspect, 1)

	for _, oldest := range waiters[:rounds] {
		time.Sleep(roundTrip)
		oldest.giveUp(t)
		next := proxy.Once(verb("swap"), faultproxy.HoldReply())
		reply.Release()
		reply = next
		rig.Eventually(t, "the lock moves on", func() bool { return reply.Fired() > 0 || len(rival) > 0 })
		if len(rival) > 0 {
			reply.Release()
			rig.Is(t, (<-rival).Hold.Unlock(), nil)
			return
		}
	}
	t.Fatalf("one client kept the lock for over %v and used it for nothing, while another waited", rounds*roundTrip)
}

// The swap frees the lock although its own successor has a tombstone by then.
func TestSwapForAWaiterThatHasLeftServesTheQueue(t *testing.T) {
	t.Parallel()
	d, name := server(t), rig.Name()
	c, proxy := warm(t, d)
	h := rig.Lock(t.Context(), t, rlock.New(c, name))
	local := startWaiter(t, rlock.New(c, name))
	other, otherProxy := warm(t, d)
	mu := rlock.New(other, name)
	rival := rig.Go(t.Context(), mu)
	queued(t, mu.Inspect, 1)

	swap := proxy.Once(verb("swap"), faultproxy.HoldRequest())
	unlocked := unlocking(h)
	fired(t, swap)
	tombstone := proxy.Once(verb("release"), faultproxy.DelayReply(time.Millisecond))
	local.giveUp(t)
	answered(t, tombstone)
	polls := otherProxy.On(verb("poll"), loading) // a poll would cover up for the swap
	swap.Release()
	rig.Is(t, rig.Receive(t, "Unlock", unlocked), nil)

	state, err := mu.Inspect(t.Context())
	rig.Is(t, err, nil)
	if len(state.Holders) != 1 || !strings.HasPrefix(state.Holders[0].Owner, other.ID()) {
		t.Fatalf("the lock was not handed to its waiter: %+v", state)
	}
	polls.Remove()
	rig.Is(t, rig.Receive(t, "the waiter", rival).Hold.Unlock(), nil)
}
