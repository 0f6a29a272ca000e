package keyholdcron

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/leader"
)

// ErrNotLeader is how an [Elector] tells gocron to skip a run.
var ErrNotLeader = errors.New("this instance does not lead")

// An Elector is a gocron.Elector, for gocron.WithDistributedElector. It leads
// only while [Elector.Run] is running.
type Elector struct {
	election *leader.Election
	skew     time.Duration
	err      error
	hold     atomic.Pointer[keyhold.Hold] // of the last term that it took up
}

var _ gocron.Elector = (*Elector)(nil)

// NewElector returns an Elector for the [leader.Election] called name. A new
// leader runs nothing until skew has passed, so that it does not repeat its
// predecessor's last tick; a tick in that gap is skipped. The skew is at least
// 10 milliseconds. A bad argument is [keyhold.ErrInvalid] from Run.
func NewElector(c *keyhold.Client, name string, skew time.Duration) *Elector {
	return &Elector{election: leader.New(c, name), skew: skew, err: checkSkew("lead", name, skew)}
}

// Run is [leader.Election.Run]. End ctx after the scheduler's Shutdown has
// returned, so that no job is still running when the successor starts.
func (e *Elector) Run(ctx context.Context) error {
	if e.err != nil {
		return e.err
	}
	return e.election.Run(ctx, func(ctx context.Context) error {
		select {
		case <-time.After(e.skew):
			e.hold.Store(keyhold.FromContext(ctx))
			<-ctx.Done()
		case <-ctx.Done():
		}
		return nil
	})
}

// IsLeader returns nil if this instance leads, and otherwise [ErrNotLeader]. It
// does no I/O, but reads the clock, so it is right even straight after a pause.
func (e *Elector) IsLeader(context.Context) error {
	if e.hold.Load().Err() != nil {
		return ErrNotLeader
	}
	return nil
}
