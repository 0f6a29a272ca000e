// Package leader elects one of a service's instances to do something, and the
// next when that one stops.
//
// The leader is the holder of a fair lock, so all that is promised of a hold is
// true of it: two never lead at once, a leader that is cut off hears before
// another is elected, and one that crashes is replaced within the client's TTL.
// A leader that is paused can still wake up in the middle of a write. Where that
// matters, have the store check its [Term].
package leader

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
)

// ErrNoLeader means that nobody leads at this instant.
var ErrNoLeader = errors.New("there is no leader")

// An Election chooses one leader among all who run it on the same name. It holds
// no state, so it is safe to share; each call of Run is a candidate.
type Election struct {
	client *engine.Client
	name   string
	lock   *fairlock.Mutex
}

// A Leader is who led at one instant.
type Leader struct {
	// Label is from [keyhold.WithLabel], and may be an address to forward work to.
	Label string
	// Owner is its hold's owner, which begins with its [keyhold.Client.ID].
	Owner string
	// Term is what [Term] returns to it.
	Term int64
}

// New returns the election called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Election {
	return &Election{client: bridge.Root.Engine(c), name: name, lock: fairlock.New(c, name)}
}

type termKey struct{}

// Term returns the term of the leadership that ctx comes from, ended or not, or
// 0. It is the hold's fence, so it rises with every election.
func Term(ctx context.Context) int64 {
	term, _ := ctx.Value(termKey{}).(int64)
	return term
}

// Run campaigns, and calls fn each time it is elected. Candidates are elected in
// the order in which they came. The context of fn ends when the leadership is lost
// or ctx ends, and fn must then return.
//
// After a loss Run logs what fn returned and campaigns again. Otherwise it steps
// down once fn has returned or panicked, so that a successor leads at once, and
// returns fn's error, or ctx's if that is nil. It also returns when ctx ends
// during a campaign, or with [keyhold.ErrClosed].
//
// If the first campaign fails at once, as with a wrong address or password, Run
// returns [keyhold.ErrUnavailable]. Any other outage is logged and waited out,
// however long it lasts, and so is a server that is about to evict.
func (e *Election) Run(ctx context.Context, fn func(ctx context.Context) error) error {
	if fn == nil {
		return bridge.Root.Fail("lead", e.name, errs.Invalid("the function is nil"))
	}
	if e.lock.Held(ctx) != nil {
		return bridge.Root.Fail("lead", e.name, errs.Invalid("the context already holds this name"))
	}
	for first := true; ; first = false {
		began := time.Now()
		h, err := e.lock.Lock(ctx)
		switch {
		case err == nil:
			var lost bool
			if lost, err = e.lead(h, fn); !lost {
				return cmp.Or(err, bridge.Root.Fail("lead", e.name, ctx.Err()))
			}
			e.client.Logger.Warn("keyhold: leadership was lost", zap.String("name", e.name), zap.Int64("term", h.Fence()), zap.Error(err))
		case !mayPass(ctx, err) || first && time.Since(began) < e.client.TTL && !errors.Is(err, health.ErrFull) && !errors.Is(err, errs.ErrOverloaded):
			return err
		default:
			e.client.Logger.Warn("keyhold: the campaign failed, and goes on", zap.String("name", e.name), zap.Error(err))
			_ = e.client.Sleep(ctx, min(e.client.TTL/3, time.Second)) // the next campaign meets the same end
		}
	}
}

// mayPass reports whether a later campaign could succeed where this one failed.
// ErrLost is a grant that died on its way, unless it is of a hold in ctx.
func mayPass(ctx context.Context, err error) bool {
	return (errors.Is(err, keyhold.ErrUnavailable) || errors.Is(err, keyhold.ErrLost) && keyhold.FromContext(ctx) == nil) && ctx.Err() == nil
}

// lead serves one term. It is lost only if that happened before fn returned: a
// function that finished its work as the leader is not run again.
func (e *Election) lead(h *keyhold.Hold, fn func(context.Context) error) (lost bool, err error) {
	retire := e.announce(h)
	defer func() {
		ended := h.Err()
		_ = h.Unlock() // a delayed release goes on behind
		retire()
		if lost = errors.Is(ended, keyhold.ErrLost); ended != nil {
			err = errors.Join(err, ended)
		}
	}()
	if ctx := context.WithValue(h.Context(), termKey{}, h.Fence()); ctx.Err() == nil {
		err = fn(ctx)
	}
	return false, err
}

// Leader returns who leads, to candidates and to anyone else. It fails with
// [ErrNoLeader] if nobody does: between two terms, or while the name is held as a
// plain lock. Other data at the name is [keyhold.ErrWrongKind].
//
// A leader that has crashed is reported until its lease runs out.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	state, err := e.lock.Inspect(ctx)
	if err != nil {
		return Leader{}, err
	}
	for _, holder := range state.Holders {
		r, err := e.send(ctx, "read", "")
		if err != nil {
			return Leader{}, bridge.Root.Fail("find leader", e.name, err)
		}
		if len(r.Strings) == 1 && r.Strings[0] == holder.Owner {
			return Leader{Label: holder.Label, Owner: holder.Owner, Term: r.Ints[0]}, nil
		}
	}
	return Leader{}, bridge.Root.Fail("find leader", e.name, ErrNoLeader)
}
