package transport

import (
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// maxAckWait bounds WAIT, and with it how long a lagging replica holds up a group.
const maxAckWait = 500 * time.Millisecond

// An ackPlan is the one WAIT that a whole group shares.
type ackPlan struct {
	wanted bool // some call asked for replication
	asked  int
	wait   singleShot // unset if asked is 0
	// unproven says that it counts on there being no replica, or on server info that is old
	// or a replica's. Only the server that takes the write can confirm that, so the
	// question follows on the same connection.
	unproven   bool
	sawReplica bool // the server info that it went by was recent, and a replica's
}

// acksNeeded returns how many replicas must have a write.
func (n *node) acksNeeded(s *serverInfo) int {
	if n.t.Acks != AdaptiveAcks {
		return n.t.Acks
	}
	if at := n.waitRefused.Load(); at != nil && time.Since(*at) < refusalLasts || n.hidesCluster(s) {
		return 0
	}
	return Majority(s.replicas)
}

func (n *node) hidesCluster(s *serverInfo) bool { return s.clustered && HidesNodes(n.rdb) }

// Majority returns how many of a primary's replicas make a majority with it.
func Majority(replicas int) int { return (replicas + 1) / 2 }

func (n *node) planAcks(calls []*Call, s *serverInfo, stale bool) ackPlan {
	plan := ackPlan{wanted: slices.ContainsFunc(calls, func(c *Call) bool { return c.Replicate })}
	if plan.wanted {
		plan.asked = n.acksNeeded(s)
		plan.unproven = n.t.Acks == AdaptiveAcks && (stale || s.isReplica || s.refused == nil && s.replicas == 0) && !n.hidesCluster(s)
		plan.sawReplica = s.isReplica && !stale
	}
	if plan.asked > 0 {
		plan.wait = command("wait", plan.asked, n.ackWait().Milliseconds())
	}
	return plan
}

// ackWait stays well below the read timeout, which would discard the scripts' replies.
func (n *node) ackWait() time.Duration {
	wait := maxAckWait
	if client, ok := n.rdb.(single); ok && client.Options().ReadTimeout > 0 {
		wait = min(wait, client.Options().ReadTimeout/3)
	}
	return max(wait, time.Millisecond) // 0 would wait for ever
}

// checkAcks returns the failure of the calls that asked for replication, if any. The
// server info s may be newer than the plan, unless infoErr says why not.
func (n *node) checkAcks(plan ackPlan, s *serverInfo, infoErr error) error {
	adaptive := n.t.Acks == AdaptiveAcks
	switch {
	case !plan.wanted:
		return nil
	case plan.unproven && infoErr != nil:
		return fmt.Errorf("%w: they could not be counted: %w", ErrUnacknowledged, infoErr)
	case s.writableReplica:
		n.expireInfo()
		return errs.Permanent(fmt.Errorf("%w: the server is itself a replica (%s)", ErrUnacknowledged, curePrimary))
	case plan.unproven && s.isReplica && plan.sawReplica:
		return errs.Permanent(fmt.Errorf("%w: a replica answers INFO, so they cannot be counted (%s, or set WithReplicaAcks)", ErrUnacknowledged, curePrimary))
	case plan.unproven && s.isReplica:
		return fmt.Errorf("%w: the server has just become a replica", ErrUnacknowledged)
	case n.hidesCluster(s) && adaptive:
		n.t.warnUnchecked(ErrHiddenCluster.Error(), CureHiddenCluster, ErrHiddenCluster)
	case n.hidesCluster(s) && n.t.Acks > 0:
		return errs.Permanent(fmt.Errorf("%w: %w (%s)", ErrUnacknowledged, ErrHiddenCluster, CureHiddenCluster))
	case adaptive && s.refused != nil:
		n.t.warnUnchecked("the server refuses INFO", "allow the command", s.refused)
	}
	got := 0
	if plan.asked > 0 {
		var err error
		switch got, err = plan.wait.Int(); {
		case err == nil:
		case !refuses(err, n.waitWorked.Load()):
			n.expireInfo()
			return fmt.Errorf("%w: %w", ErrUnacknowledged, err)
		case adaptive:
			n.waitRefused.Store(new(time.Now()))
			n.t.warnUnchecked("the server refuses WAIT", "allow the command", err)
			return nil
		default:
			return errs.Permanent(fmt.Errorf("%w: the server refuses WAIT: %w (allow WAIT, or drop WithReplicaAcks)", ErrUnacknowledged, err))
		}
	}
	if needed := max(plan.asked, n.acksNeeded(s)); got < needed {
		n.expireInfo()
		return fmt.Errorf("%w: %d of the %d needed (check the replicas and their links)", ErrUnacknowledged, got, needed)
	}
	return nil
}

func (t *Transport) warnUnchecked(reason, cure string, err error) {
	t.unchecked.Do(func() {
		t.Logger.Warn("keyhold: "+reason+", so locks do not wait for replicas and a failover can lose one; "+
			cure+", or accept that with WithReplicaAcks(0)", zap.Error(err))
	})
}
