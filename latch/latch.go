// Package latch is a countdown latch: some instances count down, and others wait
// until the count is zero.
//
// Each setting of the count begins a round. A call belongs to the round that it
// first sees, so a count that is sent twice or lands late never touches the next
// round, and a waiter is let through even if the next has begun before it looks.
//
// Unlike a sync.WaitGroup, a latch that nobody has set is not open: it cannot be
// told from one that was abandoned. Set the count before the work starts.
package latch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/keys"
)

var (
	// ErrNotSet means that there is no latch: it was never set, or it has expired.
	ErrNotSet = errors.New("latch is not set")
	// ErrExpired means that the latch expired, or was deleted, during the call and
	// before its count was seen to reach zero. It also matches [ErrNotSet].
	ErrExpired = fmt.Errorf("%w: it expired before reaching zero", ErrNotSet)

	errLate = errs.Unavailable(errors.New("the call took longer than the latch's TTL"))
)

const minTTL = 10 * time.Millisecond

// A Latch is the countdown latch on one name. It holds no state, so it is safe
// to share, and cheap to make anew. Its errors are [*keyhold.Error].
type Latch struct {
	client *engine.Client
	name   string
}

// New returns the latch called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string) *Latch {
	return &Latch{client: bridge.Root.Engine(c), name: name}
}

// TrySetCount begins a round with a count of 1 to 2^31-1, and reports true, unless
// a round is still open. After an error the round may have begun.
//
// The latch is abandoned, and expires, once ttl passes without a count: at least
// 10 milliseconds. At zero it stays for ttl or the client's TTL, whichever is
// longer, for those who come to wait late.
//
// It rides out an outage for up to the client's TTL.
func (l *Latch) TrySetCount(ctx context.Context, count int, ttl time.Duration) (set bool, err error) {
	defer func() { err = bridge.Root.Fail("set count", l.name, err) }()
	if err := l.admit(ctx); err != nil {
		return false, err
	}
	defer l.client.Leave()
	switch {
	case count < 1 || count > math.MaxInt32:
		return false, errs.Invalid("a count of %d is outside 1 to %d", count, math.MaxInt32)
	case ttl < minTTL:
		return false, errs.Invalid("the latch's TTL is %v, and must be at least %v", ttl, minTTL)
	}
	// Only one caller begins a round, so that is a grant. The read is judged as one too,
	// so that a server which grants nothing for now is not left with a round of nobody's.
	s, err := l.sendUntilAnswered(ctx, operation{verb: "read", purpose: health.Grant})
	if err != nil || s.count > 0 {
		return false, err
	}
	ms := ttl.Milliseconds()
	s, err = l.sendUntilAnswered(ctx, operation{verb: "set", purpose: health.Grant, round: s.round, count: count, ttl: ms, time: s.now + ms, token: l.newToken()})
	if s.outcome < 0 {
		return false, errLate
	}
	return s.outcome > 0, err
}

// CountDown lowers the count by one, and returns what is left of its round. At
// zero it does nothing, and with no latch it fails with [ErrNotSet].
//
// It counts once however often it has to be sent, and rides out an outage for up
// to the client's TTL. After an error it may have counted, so a caller who would
// try again should use [Latch.CountDownAs].
func (l *Latch) CountDown(ctx context.Context) (int, error) { return l.countDown(ctx, nil) }

// CountDownAs is [Latch.CountDown] that counts once in a round for each id, from
// whichever client. It suits work that may be done twice, such as a task that is
// retried after a crash. An id is any 1 to 4,096 bytes.
func (l *Latch) CountDownAs(ctx context.Context, id string) (int, error) {
	return l.countDown(ctx, &id)
}

func (l *Latch) countDown(ctx context.Context, id *string) (left int, err error) {
	defer func() { err = bridge.Root.Fail("count down", l.name, err) }()
	if err := l.admit(ctx); err != nil {
		return 0, err
	}
	defer l.client.Leave()
	token := l.newToken()
	if id != nil {
		if token = "id:" + *id; keys.ValidateName(*id) != nil {
			return 0, errs.Invalid("the id has %d bytes, outside 1 to %d", len(*id), keys.MaxName)
		}
	}
	before, err := l.sendUntilAnswered(ctx, operation{verb: "read"})
	if err = cmp.Or(err, before.missing()); err != nil {
		return 0, err
	}
	// It is sent at zero too. That zero may be from an earlier call of this count, which no replica has.
	after, err := l.sendUntilAnswered(ctx, operation{verb: "down", purpose: health.Extend, round: before.round, time: l.client.TTL.Milliseconds(), token: token})
	if err != nil {
		return 0, err
	}
	if left, err = after.leftOf(before.round); before.count == 0 {
		return left, nil // a finished latch may expire at any moment
	}
	return left, err
}

// Count returns the count, which is 0 for a finished latch. With no latch it
// fails with [ErrNotSet].
func (l *Latch) Count(ctx context.Context) (int, error) {
	if err := l.admit(ctx); err != nil {
		return 0, bridge.Root.Fail("count", l.name, err)
	}
	defer l.client.Leave()
	s, err := l.send(ctx, operation{verb: "read"})
	return s.count, bridge.Root.Fail("count", l.name, cmp.Or(err, s.missing()))
}

// Wait returns nil once the count is zero, and only then. It fails with
// [ErrNotSet] if there is no latch, and with [ErrExpired] if it is abandoned
// meanwhile; waiting does not keep it alive. It rides out an outage for up to the
// client's TTL.
//
// Waiters are woken by pub/sub, and are at most about a second late without it.
func (l *Latch) Wait(ctx context.Context) error {
	err := l.admit(ctx)
	if err == nil {
		defer l.client.Leave()
		err = l.wait(ctx)
	}
	return bridge.Root.Fail("wait", l.name, err)
}

// admit checks the arguments, and counts the caller in.
func (l *Latch) admit(ctx context.Context) error {
	if _, err := l.client.Key(l.name); err != nil {
		return err
	}
	if err := l.client.Ready(ctx); err != nil {
		return err
	}
	return l.client.Admit()
}

// newToken leaves out the label, which would be stored with every count.
func (l *Latch) newToken() string {
	token, _, _ := strings.Cut(l.client.NewOwner(), "@")
	return token
}
