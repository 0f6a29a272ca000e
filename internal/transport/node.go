package transport

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// A node is one primary, or one endpoint that stands for several.
type node struct {
	t     *Transport
	rdb   redis.UniversalClient
	own   bool // rdb is ours to close
	lanes *lanes

	info        atomic.Pointer[serverInfo]
	infoWorked  atomic.Bool
	waitWorked  atomic.Bool
	waitRefused atomic.Pointer[time.Time]
	probe       probe
}

func newNode(t *Transport, rdb redis.UniversalClient) *node {
	n := &node{t: t, rdb: rdb}
	n.lanes = &lanes{t: t, run: func(calls []*Call) { n.run(calls, sendMode{}) }}
	return n
}

func (n *node) retire() {
	n.lanes.tick()
	if n.own {
		// Calls still on it fail, and are sent again. go-redis v9.19.0 first waits for their replies.
		go n.rdb.Close()
	}
}

// A batch is calls that run as one script.
type batch struct {
	calls  []*Call
	asking singleShot // unset unless the slot is being imported
	cmd    singleShot
}

// A sendMode says how a group is to be sent.
type sendMode struct {
	source bool // the server does not know the script
	asking bool // the slot is being imported
	apart  bool // each call is a script of its own
	hops   int  // redirections so far
}

// run sends calls in one round trip and finishes them.
func (n *node) run(calls []*Call, how sendMode) {
	s := n.info.Load()
	if s == nil {
		var err error
		began := time.Now()
		if s, err = n.askInfo(); err != nil {
			n.t.miss(began, err)
			n.t.finishAll(calls, n.failure(err).unsent())
			return
		}
		// Some may have timed out meanwhile, and their clean-up been given up.
		calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.finished.Load() })
	}
	batches := n.split(calls, s, how)
	commands := make([]singleShot, 0, len(batches)+1)
	for i := range batches {
		if how.asking {
			batches[i].asking = command("asking")
			commands = append(commands, batches[i].asking)
		}
		batches[i].cmd = n.eval(batches[i].calls, s, how)
		commands = append(commands, batches[i].cmd)
	}
	sent := time.Now()
	stale := s.stale(sent)
	acks := n.planAcks(calls, s, stale)
	if acks.wait.Cmd != nil {
		commands = append(commands, acks.wait)
	}
	var questions []singleShot
	if stale {
		questions = infoCommands()
	} else if acks.unproven {
		questions = []singleShot{replicationCommand()}
	}
	commands = append(commands, questions...)

	process(n.rdb, commands)

	if acks.wait.Cmd != nil && acks.wait.Err() == nil {
		n.waitWorked.Store(true)
	}
	// A refused handshake fails every command alike, so an error is about INFO or
	// WAIT only if a script ran on the same connection.
	ran := slices.ContainsFunc(batches, func(b batch) bool { return b.cmd.Err() == nil })
	var infoErr, unacknowledged error
	if questions != nil && (ran || questions[0].Err() == nil) {
		s, infoErr = n.record(questions, s, sent)
	}
	if ran {
		unacknowledged = n.checkAcks(acks, s, infoErr)
	}
	success := Result{Sent: sent, Replicated: n.acksNeeded(s) > 0}
	var unknown []*Call
	for _, b := range batches {
		switch err := b.cmd.Err(); {
		case err == nil:
			n.answer(b, success, unacknowledged)
		case !how.source && redis.HasErrorPrefix(err, "NOSCRIPT"):
			unknown = append(unknown, b.calls...)
		case how.asking && redis.IsPermissionError(b.asking.Err()):
			n.fail(b, b.asking.Err(), how) // the script's MOVED would only lead back
		default:
			n.fail(b, err, how)
		}
	}
	if unknown != nil {
		how.source = true
		n.run(unknown, how)
	}
}

// split keeps calls in order within each batch.
func (n *node) split(calls []*Call, s *serverInfo, how sendMode) []batch {
	var batches []batch
	if len(calls) <= 1 || how.apart {
		for alone := range slices.Chunk(calls, 1) {
			batches = append(batches, batch{calls: alone})
		}
		return batches
	}
	// A cluster keeps a slot together. A proxy may hash keys in any way, so there
	// only calls with the same first key are sure to belong on one shard.
	bySlot := n.t.Sharded() && !s.standalone
	mixed := !bySlot && spanKeys(calls) && n.mayMixKeys(s)
	type shape struct {
		script *Script
		keys   int
		slot   uint16
		first  string
	}
	index := map[shape]int{}
	for _, c := range calls {
		key := shape{script: c.Script, keys: len(c.Keys)}
		if bySlot {
			key.slot = c.Slot
		} else if !mixed {
			key.first = c.Keys[0]
		}
		i, ok := index[key]
		if !ok {
			i, index[key] = len(batches), len(batches)
			batches = append(batches, batch{})
		}
		batches[i].calls = append(batches[i].calls, c)
	}
	return batches
}

func (n *node) eval(calls []*Call, s *serverInfo, how sendMode) singleShot {
	script, keys := calls[0].Script, len(calls)*len(calls[0].Keys)
	args := make([]any, 0, 5+keys+3*len(calls))
	if how.source {
		args = append(args, "eval", script.source, keys)
	} else {
		args = append(args, "evalsha", script.hash, keys)
	}
	for _, c := range calls {
		for _, key := range c.Keys {
			args = append(args, key)
		}
	}
	if args = append(args, string(n.t.Space), ""); n.t.Sharded() && !s.standalone {
		args[len(args)-1] = "cluster"
	}
	for _, c := range calls {
		args = append(args, c.Args[0], c.Args[1], c.Args[2])
	}
	return command(args...)
}

func (n *node) answer(b batch, success Result, unacknowledged error) {
	replies, err := b.cmd.Slice()
	if err != nil || len(replies) != len(b.calls) {
		n.t.finishAll(b.calls, n.t.failure(fmt.Errorf("unexpected reply %v", b.cmd.Val())))
		return
	}
	n.t.served.Store(true)
	n.t.Guard.Lock()
	defer n.t.Guard.Unlock()
	for i, c := range b.calls {
		r := success
		if r.Reply, err = parseReply(replies[i]); err != nil {
			r = n.t.failure(err)
		} else if c.Replicate {
			r.Err = unacknowledged
		}
		c.finish(r)
	}
}

func (n *node) fail(b batch, err error, how sendMode) {
	if n.t.redirect(n, b.calls, err, how) {
		return
	}
	r := n.failure(err)
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		if n.probe.passed.Store(nil); spanKeys(b.calls) {
			r.Err = err // it passes, since they will be sent apart
		}
	}
	if !errs.IsPermanent(r.Err) {
		n.expireInfo() // the next answer may come from another server
	}
	n.t.finishAll(b.calls, r)
}

func (n *node) failure(err error) Result {
	if n.t.Sharded() && errors.Is(err, redis.ErrClosed) {
		// A cluster client closes the nodes that it has no use for, and a
		// redirection may name the address again.
		n.t.forget(n)
	}
	return n.t.failure(err)
}
