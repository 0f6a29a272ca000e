package transport

import (
	"cmp"
	_ "embed"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/health"
)

//go:embed group.lua
var groupLua string

// A Script is Lua that serves a group of calls in one run.
type Script struct{ source, hash string }

// NewScript joins parts, which between them define what group.lua asks for.
func NewScript(parts ...string) *Script {
	source := "local finish\n" + strings.Join(parts, "\n") + "\n" + groupLua
	return &Script{source: source, hash: redis.NewScript(source).Hash()}
}

// A Call is one use of a script. It is sent once, and must not be reused.
type Call struct {
	Script *Script
	Keys   []string // at least one, all in Slot
	Args   [3]string
	Slot   uint16
	// Purpose says what the server's health must be for the call to count.
	Purpose health.Purpose
	// Unwatched says that no heartbeat can take back what the call's success has told.
	Unwatched bool
	// Alone gives it a script to itself, since it may take as long as a whole group.
	Alone bool
	// Priority must not be changed after Send, but by [Transport.Hurry].
	Priority Priority
	// Expires, unless 0, is when an answer is no more use, by [alarm.Now]. Behind a backlog
	// the call then fails unsent, with [errs.ErrOverloaded].
	Expires time.Duration
	// Done gets the result, exactly once and never from within Send. It runs under
	// the transport's Guard, and must not block.
	Done func(Result)

	finished       atomic.Bool
	attempt        atomic.Pointer[Call]  // the latest copy that Persist has sent
	lanes          atomic.Pointer[lanes] // whose queue it is in
	queuedAt       time.Duration         // set if it Expires
	previous, next *Call                 // in that queue
}

// Queued reports whether the call still waits to be sent. A nil call does not.
func (c *Call) Queued() bool { return c != nil && c.latest().lanes.Load() != nil }

func (c *Call) latest() *Call { return cmp.Or(c.attempt.Load(), c) }

// finish needs the Guard.
func (c *Call) finish(r Result) {
	if !c.finished.Swap(true) {
		c.Done(r)
	}
}

func (t *Transport) finishAll(calls []*Call, r Result) {
	t.Guard.Lock()
	defer t.Guard.Unlock()
	for _, c := range calls {
		c.finish(r)
	}
}

// A Reply is what a script returned for one call.
type Reply struct {
	Int     int64    // the reply, if it was an integer
	Ints    []int64  // the integers of an array, in order
	Strings []string // the strings of an array, in order
}

// A Result is the outcome of a Call.
type Result struct {
	Reply
	// Err is nil if the call succeeded. It is marked by errs.Permanent if sending the
	// call again would meet it too.
	Err error
	// Ran says that the Reply is set. An Err is then why the call does not count.
	Ran bool
	// Unanswered says that the call may have run, or may still run.
	Unanswered bool
	// Unsent says that no part of the call ran or ever will.
	Unsent bool
	// Revocable says that a grant which this server announces must be confirmed by a call.
	Revocable bool
	// Era is that of the server that ran the call, unless its Purpose is Plain.
	Era health.Era
	// Sent is a time before the server ran the call.
	Sent time.Time
}

// A ScriptError is an error that one call raised inside its script.
type ScriptError string

func (e ScriptError) Error() string { return string(e) }

// RedisError implements [redis.Error].
func (ScriptError) RedisError() {}

func parseReply(value any) (Reply, error) {
	switch v := value.(type) {
	case int64:
		return Reply{Int: v}, nil
	case string:
		return Reply{}, ScriptError(v)
	case []any:
		r := Reply{Ints: make([]int64, 0, len(v))}
		for _, item := range v {
			switch item := item.(type) {
			case int64:
				r.Ints = append(r.Ints, item)
			case string:
				r.Strings = append(r.Strings, item)
			}
		}
		return r, nil
	}
	return Reply{}, fmt.Errorf("unexpected reply %v", value)
}
