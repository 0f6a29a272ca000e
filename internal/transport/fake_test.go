package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/pubsub"
)

// replyError is an error reply.
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

// A fake stands in for a server, as the hook of a client that never dials. Each
// call of a script returns its first argument's length, or raises its second.
type fake struct {
	*redis.Client
	mu      sync.Mutex // guards the fields below
	info    string
	replies map[string][]any // by command name: values or errors to give first
	trips   []string         // the command names of each round trip
}

func newFake(t *testing.T, addr, info string) *fake {
	f := &fake{info: info, replies: map[string][]any{}}
	f.Client = redis.NewClient(&redis.Options{Addr: addr, MaintNotificationsConfig: noNotifications(), Dialer: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("a fake is not dialled")
	}})
	f.AddHook(f)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *fake) next(name string, replies ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replies[name] = append(f.replies[name], replies...)
}

func (f *fake) setInfo(info string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.info = info
}

// saw checks the round trips since it was last called.
func (f *fake) saw(t *testing.T, want ...string) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.trips, want) {
		t.Errorf("%s saw round trips %q, want %q", f.Options().Addr, f.trips, want)
	}
	f.trips = nil
}

func (f *fake) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f *fake) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return f.serve(ctx, []redis.Cmder{cmd}) }
}

func (f *fake) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return f.serve
}

func (f *fake) serve(_ context.Context, cmds []redis.Cmder) (first error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var names []string
	for _, cmd := range cmds {
		if _, isSlots := cmd.(*redis.ClusterSlotsCmd); isSlots {
			continue
		}
		names = append(names, cmd.Name())
		if !cmd.NoRetry() {
			panic("go-redis would re-send " + cmd.Name())
		}
		reply := f.reply(cmd)
		if err, failed := reply.(error); failed {
			cmd.SetErr(err)
			first = cmp.Or(first, err)
		} else {
			cmd.(singleShot).SetVal(reply)
		}
	}
	f.trips = append(f.trips, strings.Join(names, " "))
	return first
}

func (f *fake) reply(cmd redis.Cmder) any {
	if queued := f.replies[cmd.Name()]; len(queued) > 0 {
		f.replies[cmd.Name()] = queued[1:]
		return queued[0]
	}
	args := cmd.Args()
	switch cmd.Name() {
	case "info":
		return f.info
	case "wait":
		return int64(args[1].(int))
	case "asking":
		return "OK"
	}
	var replies []any
	for call := range slices.Chunk(args[3+args[2].(int)+2:], 3) {
		if call[1] != "" {
			replies = append(replies, call[1])
		} else {
			replies = append(replies, int64(len(call[0].(string))))
		}
	}
	return replies
}

func newTransport(t *testing.T, rdb redis.UniversalClient, acks int) *Transport {
	tr, err := New(rdb, Config{Config: health.Config{TTL: 30 * time.Second, Acks: acks}, Hub: pubsub.New(rdb, nil), Replaced: func() {}, Logger: zap.NewNop(), Retry: retry.New(30*time.Second, 1), Guard: new(sync.Mutex)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tr.Close)
	return tr
}

var testScript = NewScript("-- never run")

// newCall returns a call that asks for replication, and where its result goes.
func newCall(key string) (*Call, <-chan Result) {
	results := make(chan Result, 2) // room for a second one, which would be a fault
	return &Call{
		Script: testScript, Keys: []string{key}, Slot: keys.Slot(key), Args: [3]string{key}, Purpose: health.Grant,
		Done: func(r Result) { results <- r },
	}, results
}

func send(tr *Transport) Result {
	c, result := newCall("key")
	tr.Send(c)
	return <-result
}

func succeeds(t *testing.T, r Result) {
	t.Helper()
	if r.Err != nil || r.Int == 0 {
		t.Errorf("got %+v, want success", r)
	}
}
