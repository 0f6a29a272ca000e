package engine

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// A Lock is one way to take one lock on one client. It is a [Target], and holds no state.
type Lock struct {
	Description
	Client *Client
	Rule   *rules.Rule
	// Need is what the rule's Lua is asked for. It has no white space.
	Need string
	// Weight and Permits are a semaphore's.
	Weight, Permits int
}

// NewLock puts a bad argument in Err, so that it surfaces from the first call.
func NewLock(c *Client, rule *rules.Rule, name string, access Access, need string) Lock {
	l := Lock{Client: c, Rule: rule, Need: need}
	l.Kind, l.Name, l.Access = rule.Kind, name, access
	if l.Key, l.Err = c.Key(name); l.Err == nil {
		l.Scope, l.TTL = c.id, c.TTL
	}
	return l
}

// Clients implements [Target].
func (l *Lock) Clients() []*Client { return []*Client{l.Client} }

// Weighing returns a semaphore's Lock for that many of its permits. Whether the
// weight is above the limit is for Redis to say, since a stored limit replaces permits.
func (l Lock) Weighing(weight, permits int) Lock {
	l.Weight, l.Permits, l.Need = weight, permits, strconv.Itoa(weight)+"/"+strconv.Itoa(permits)
	if l.Err == nil && (weight < 1 || weight > math.MaxInt32) {
		l.Err = errs.Invalid("a weight of %d is outside 1 to the permits", weight)
	}
	return l
}

// ReleaseChannel returns the channel on which Redisson and keyhold announce a
// release, or "" if there is none to hear. In a cluster it is sharded, which would
// take a connection for each slot.
func (l *Lock) ReleaseChannel() string {
	if l.Rule.Channel == "" || l.Client.Transport.Sharded() {
		return ""
	}
	return l.Client.Space.Locate(l.Key).Redisson(l.Rule.Channel)
}

// Evict releases a holder that Inspect has shown. It names that holder, so that a call
// that runs twice spares whoever came next. A holder of this same client hears first.
func (l *Lock) Evict(owner, need string, to Reporter) {
	c := l.Client
	c.locked(func() {
		if _, serial, ours := c.parseOwner(owner); ours && c.requests[serial] != nil && c.requests[serial].state == held {
			c.post(ReportFunc(c.requests[serial].lease.End), errs.ErrGone)
		}
	})
	new(l.keys()).storedToken(owner, need).Release(time.Time{}, to)
}

// Resize stores a limit for the lock, or removes it if permits is negative.
func (l *Lock) Resize(ctx context.Context, permits int) error {
	if l.Err != nil {
		return l.Err
	}
	t := l.NewToken(l.Client.NewOwner())
	r, err := l.Client.Do(ctx, t.call(operation{verb: "resize", need: l.Need, a: int64(permits)}, t.owner, nil))
	if r.Unanswered {
		// A tombstone keeps a late copy from undoing the next change.
		buried := NewOutcome()
		t.footprint = inDoubt
		t.Release(time.Time{}, buried)
		_ = buried.Wait(ctx, time.Now().Add(Patience)) // it goes on behind
	}
	return err
}

// StuckFor returns how long the client's callers have been waiting for the lock without
// any of them getting in.
func (l *Lock) StuckFor() time.Duration {
	c := l.Client
	c.mu.Lock()
	defer c.unlock()
	if lock := c.locks[lockID{l.Rule, l.Key}]; lock != nil && lock.contention != nil {
		return alarm.Now() - lock.contention.movedAt
	}
	return 0
}
