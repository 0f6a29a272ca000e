// Package ratelimit limits how often something happens, across all the instances
// of a service, in the manner of golang.org/x/time/rate.
//
// A limiter is one Redis string of under 200 bytes whatever its rate, timed by the
// server's clock, which expires when the allowance is whole again.
//
// # Lost replies
//
// A call whose reply is lost is sent again. The key remembers its last 16 grants,
// and a repeat of one of those is granted without spending. If 16 others have
// been granted on that name since, or the key has expired, the repeat counts as a
// new call. So a lost reply can waste allowance, and never lets more through than
// the limit. A call that returns an error may have spent.
//
// Grants do not wait for replicas, so a failover can forget the latest.
package ratelimit

import (
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/transport"
)

//go:embed limiter.lua
var limiterLua string

var script = transport.NewScript(limiterLua)

// A Limiter is a [Limit] on one name. It holds no state, so it is safe to share,
// and cheap to make anew for each request. Its errors are [*keyhold.Error].
type Limiter struct {
	client *engine.Client
	name   string
	limit  Limit
	keys   []string
	slot   uint16
	err    error // why it cannot be used
}

// A Result is the answer to one call.
type Result struct {
	// Allowed says that the events may happen now, and have been counted.
	Allowed bool
	// Remaining is how many more would have been allowed at that instant.
	Remaining int
	// RetryAfter is when the same call would be allowed if nobody else came
	// first. It is 0 if Allowed.
	RetryAfter time.Duration
	// ResetAfter is when the allowance will be whole again.
	ResetAfter time.Duration
}

// New returns the limiter called name, which is any 1 to 4,096 bytes. It does no
// I/O; a bad argument is [keyhold.ErrInvalid] from the first call.
func New(c *keyhold.Client, name string, limit Limit) *Limiter {
	l := &Limiter{client: bridge.Root.Engine(c), name: name, limit: limit, err: limit.err}
	if key, err := l.client.Key(name); err != nil {
		l.err = err
	} else if limit == (Limit{}) {
		l.err = errs.Invalid("the limit is not from GCRA or Window")
	} else {
		l.keys, l.slot = []string{key}, keys.Slot(key)
	}
	return l
}

// Allow is [Limiter.AllowN] for one event.
func (l *Limiter) Allow(ctx context.Context) (Result, error) { return l.AllowN(ctx, 1) }

// AllowN counts n events if all of them may happen now, and otherwise none. A
// refusal is a Result and not an error. An n of 0 only reads, and is always
// allowed; one that could never be allowed is [keyhold.ErrInvalid]. It makes a few
// attempts to reach Redis, and then fails with [keyhold.ErrUnavailable].
func (l *Limiter) AllowN(ctx context.Context, n int) (Result, error) {
	if err := l.admit(ctx, n); err != nil {
		return Result{}, bridge.Root.Fail("allow", l.name, err)
	}
	defer l.client.Leave()
	r, err := l.client.Do(ctx, l.call("take", n, 0, newReceipt()))
	if err != nil {
		return Result{}, bridge.Root.Fail("allow", l.name, err)
	}
	return readAnswer(r).Result, nil
}

// admit checks the arguments, and counts the caller in.
func (l *Limiter) admit(ctx context.Context, n int) error {
	switch {
	case l.err != nil:
		return l.err
	case n < 0 || n > l.limit.burst:
		return errs.Invalid("%d events are outside 0 to the %d that the limit allows at once", n, l.limit.burst)
	}
	if err := l.client.Ready(ctx); err != nil {
		return err
	}
	return l.client.Admit()
}

func (l *Limiter) call(verb string, n int, patience time.Duration, receipt string) *transport.Call {
	order := verb + " " + strconv.Itoa(n) + " " + strconv.FormatInt(patience.Microseconds(), 10)
	return &transport.Call{Script: script, Keys: l.keys, Slot: l.slot, Args: [3]string{l.limit.text, order, receipt}}
}

// newReceipt returns 48 random bits as 8 characters. It need differ only from the
// few that a key remembers, and an owner's token would make each key eight times
// the size.
func newReceipt() string {
	return base64.RawURLEncoding.EncodeToString(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), rand.Uint64())[:6])
}

// An answer is the script's reply. In a grant, RetryAfter is when it is due.
type answer struct {
	Result
	queue time.Duration // until the reservations ahead are due
}

func readAnswer(r transport.Result) answer {
	micros := func(i int) time.Duration { return time.Duration(r.Ints[i]) * time.Microsecond }
	return answer{
		Result: Result{Allowed: r.Ints[0] == 1, Remaining: int(r.Ints[1]), RetryAfter: micros(2), ResetAfter: micros(3)},
		queue:  micros(4),
	}
}
