package transport

import (
	_ "embed"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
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
	// Replicate makes the call count only once replicas have what it wrote.
	Replicate bool
	// Done gets the result, exactly once and never from within Send. It runs under
	// the transport's Guard, and must not block.
	Done func(Result)

	finished atomic.Bool
}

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
	// Err is nil if the call succeeded. With ErrUnacknowledged the Reply is set too.
	// It is marked by errs.Permanent if sending the call again would meet it too.
	Err error
	// Unanswered says that the call may have run, or may still run.
	Unanswered bool
	// Unsent says that no part of the call ran or ever will.
	Unsent bool
	// Replicated says that the server's writes wait for replicas.
	Replicated bool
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
