package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/keys"
)

// askPrimaries has the cluster's other primaries vote on the server of era. It returns
// once enough reports true after an answer, or after as long as a WAIT may take. Answers
// that come later still count for the next write.
func (n *node) askPrimaries(era health.Era, enough func() bool) {
	slots := n.t.Health.Voters(era)
	answers := make(chan struct{}, len(slots))
	for _, slot := range slots {
		go func() {
			n.askOwnerOf(slot, era)
			answers <- struct{}{}
		}()
	}
	timeout := time.NewTimer(health.MaxAckWait)
	defer timeout.Stop()
	for left := len(slots); !enough() && left > 0; left-- {
		select {
		case <-answers:
		case <-timeout.C:
			return
		}
	}
}

// askOwnerOf has one question under way to each primary, however many writes want it.
func (n *node) askOwnerOf(slot uint16, era health.Era) {
	ctx := context.Background()
	voter, err := n.t.cluster.MasterForKey(ctx, keys.Space("").InSlot(slot, "any"))
	if err != nil || redis.UniversalClient(voter) == n.rdb {
		return
	}
	addr := voter.Options().Addr
	_, _, _ = n.votes.Do(addr, func() (any, error) {
		asked, slots := time.Now(), redis.NewClusterSlotsCmd(ctx, "cluster", "slots")
		n.t.nodeOf(voter).pool.use(0, func(s sender) { pipeline(s, []redis.Cmder{onceSlots{slots}}) })
		if slots.Err() == nil && len(slots.Val()) > 0 {
			n.t.Health.Vote(era, addr, layoutOf(slots.Val()), asked)
		}
		return nil, nil
	})
}

// onceSlots is a singleShot with a typed reply.
type onceSlots struct{ *redis.ClusterSlotsCmd }

func (onceSlots) NoRetry() bool { return true }
