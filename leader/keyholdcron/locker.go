// Package keyholdcron makes go-co-op/gocron v2 run each scheduled job on one
// instance only. A [Locker] lets any instance take any run; an [Elector] gives
// all runs to one.
//
// Both take the skew: the most by which two instances' timers can differ for one
// tick, from their clocks and from delays on the way to Redis. Schedules must
// name the same instants everywhere, as a cron expression does, or a duration
// with a common start.
package keyholdcron

import (
	"context"
	"fmt"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/rlock"
)

const minSkew = 10 * time.Millisecond

func checkSkew(op, name string, skew time.Duration) error {
	if skew >= minSkew {
		return nil
	}
	cause := fmt.Errorf("%w: the skew is %v, and must be at least %v", keyhold.ErrInvalid, skew, minSkew)
	return &keyhold.Error{Op: op, Name: name, Err: cause}
}

// A Locker is a gocron.Locker, for gocron.WithDistributedLocker.
type Locker struct {
	client *keyhold.Client
	prefix string
	skew   time.Duration
}

var _ gocron.Locker = (*Locker)(nil)

// NewLocker returns a Locker that locks prefix + the job's name while a job runs,
// and for at least skew, so that an instance whose timer is late does not run a
// short job again. The skew is at least 10 milliseconds, and must be under half
// the time between runs, or runs can be skipped.
//
// Give each job a name with gocron.WithName: the default is its function's, which
// several jobs may share. A bad argument is [keyhold.ErrInvalid] from Lock, which
// gocron shows only to an AfterLockError listener.
func NewLocker(c *keyhold.Client, prefix string, skew time.Duration) *Locker {
	return &Locker{client: c, prefix: prefix, skew: skew}
}

// Lock makes one attempt, and fails with [keyhold.ErrBusy] if another instance
// has the run. gocron gives a job no way to hear that its lock was lost.
func (l *Locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	if err := checkSkew("lock", l.prefix+job, l.skew); err != nil {
		return nil, err
	}
	h, err := rlock.New(l.client, l.prefix+job).TryLock(ctx, keyhold.MinHold(l.skew))
	if err != nil {
		return nil, err
	}
	return lock{h}, nil
}

type lock struct{ hold *keyhold.Hold }

func (l lock) Unlock(context.Context) error { return l.hold.Unlock() }
