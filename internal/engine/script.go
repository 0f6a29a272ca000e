package engine

import (
	"errors"
	"strconv"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// An operation is what one call asks of the script. docs/protocol.md gives the verbs,
// and what a and b mean to each.
type operation struct {
	verb  string
	lease time.Duration
	need  string
	a, b  int64
}

func (o operation) String() string {
	var buffer [96]byte
	text := append(append(buffer[:0], o.verb...), ' ')
	text = append(strconv.AppendInt(text, millis(o.lease), 10), ' ')
	text = append(append(text, o.need...), ' ')
	text = append(strconv.AppendInt(text, o.a, 10), ' ')
	return string(strconv.AppendInt(text, o.b, 10))
}

// purpose says what a holder will rely on if the operation succeeds.
func (o operation) purpose() health.Purpose {
	switch o.verb {
	case "try", "join", "poll", "leave", "swap":
		return health.Grant
	case "count", "release", "inspect":
		return health.Plain
	case "renew":
		if o.lease == 0 {
			return health.Plain
		}
	}
	return health.Extend
}

// priority is that of any call but a request's own, which knows better.
func (o operation) priority() transport.Priority {
	switch o.verb {
	case "renew", "apart":
		return transport.Renewal
	case "release", "count", "raise":
		return transport.Passing
	}
	return transport.Fresh
}

// millis rounds up, so that Redis never keeps a lease for less than its holder counts on.
func millis(d time.Duration) int64 {
	return int64((max(d, 0) + time.Millisecond - 1) / time.Millisecond)
}

// lockKeys is where one lock lies in Redis.
type lockKeys struct {
	client *Client
	rule   *rules.Rule
	slot   uint16
	keys   [4]string // the lock, its queue, its fence counter, the rule's extra key
}

func (l *Lock) keys() lockKeys {
	name := l.Client.Space.Locate(l.Key)
	k := lockKeys{client: l.Client, rule: l.Rule, slot: name.Slot}
	k.keys = [4]string{l.Key, name.Helper(l.Rule.Queue), l.Client.Space.InSlot(name.Slot, "fence")}
	if l.Rule.Extra != "" {
		k.keys[3] = name.Helper(l.Rule.Extra)
	}
	return k
}

// call builds a call that declares every key.
func (k *lockKeys) call(o operation, owner string, done func(transport.Result)) *transport.Call {
	declared := k.keys[:]
	if k.rule.Extra == "" {
		declared = declared[:3]
	}
	return &transport.Call{
		Script: k.rule.Script, Keys: declared, Slot: k.slot,
		Args: [3]string{o.String(), owner}, Purpose: o.purpose(), Priority: o.priority(), Done: done,
	}
}

// lockOnly makes a call declare the lock alone. While a slot migrates, Redis
// refuses a script if any key that it declares is missing.
func (k *lockKeys) lockOnly(call *transport.Call) *transport.Call {
	if k.client.Transport.Sharded() || !k.rule.RenewsExtra {
		call.Keys, call.Args[2] = k.keys[:1], k.keys[3]
	}
	return call
}

// The statuses of queue.lua.
const (
	statusGone = iota
	statusGranted
	statusQueued
	statusBusy
	statusLeft
)

// An answer is the reply to try, join, poll, leave or swap.
type answer struct {
	status int64

	fence, fences int64 // if granted: the first fence, and how many are reserved
	earlier       bool  // if granted: it had been before this call

	stamp    int64         // if queued: the arrival stamp
	wait     time.Duration // if queued or busy: until the lease in the way runs out
	serverMs int64         // if queued: the server's clock
	holder   string        // if queued, busy or left
}

func readAnswer(r transport.Reply) answer {
	if len(r.Ints) < 4 {
		return answer{status: min(r.Int, statusGranted), fence: r.Int, fences: 1} // a fence alone, or 0
	}
	a := answer{status: r.Ints[0]}
	if a.status == statusGranted {
		a.fence, a.fences, a.earlier = r.Ints[1], r.Ints[2], r.Ints[3] == 1
	} else if len(r.Strings) > 0 {
		a.stamp, a.wait, a.serverMs = r.Ints[1], time.Duration(r.Ints[2])*time.Millisecond, r.Ints[3]
		a.holder = r.Strings[0]
	}
	return a
}

// stillHeld reads the result of a call that says whether a token holds the lock:
// nil, ErrGone, or why there is no answer.
func stillHeld(r transport.Result) error {
	err := r.Cause()
	if r.Ran && r.Int == 0 || errors.Is(err, errs.ErrWrongKind) || errors.Is(err, transport.ErrWithdrawn) {
		return errs.ErrGone
	}
	return err
}
