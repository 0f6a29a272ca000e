package transport

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/pubsub"
)

// A node is one primary, or one endpoint that stands for several.
type node struct {
	t    *Transport
	rdb  redis.UniversalClient
	own  bool // rdb is ours to close
	pool *pool
	// While the calls in lanes wait for replicas, those that need none go by plain.
	lanes, plain *lanes

	health     *health.Endpoint
	infoWorked atomic.Bool
	waitWorked atomic.Bool
	hellos     hellos
	votes      singleflight.Group // by the address of the primary that is asked
	probe      probe
}

func newNode(t *Transport, rdb redis.UniversalClient) *node {
	n := &node{t: t, rdb: rdb, health: t.Health.NewEndpoint(t.reach)}
	if n.hellos.node, n.hellos.hub = n, t.Hub; t.Sharded() {
		n.hellos.hub = pubsub.New(rdb, nil)
	}
	run := func(calls []*Call) bool { return n.run(calls, sendMode{}) }
	n.pool = newPool(t, rdb)
	n.lanes, n.plain = &lanes{t: t, run: run, suspect: n.pool.suspect}, &lanes{t: t, run: run, suspect: n.pool.suspect}
	return n
}

func (n *node) push(c *Call) {
	if c.Purpose == health.Plain && n.lanes.waits.Load() {
		n.plain.push(c)
	} else {
		n.lanes.push(c)
	}
}

func (n *node) retire() {
	n.lanes.tick()
	n.plain.tick()
	n.hellos.close()
	n.pool.reserve.closeIfIdle()
	if n.own {
		// Calls still on it fail, and are sent again. go-redis v9.19.0 first waits for their replies.
		go n.rdb.Close()
	}
}

// maxBatch bounds the calls of one script, and so the time for which it holds Redis.
const maxBatch = 64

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

// run sends calls in one round trip and finishes them. It reports whether a script ran.
func (n *node) run(calls []*Call, how sendMode) bool {
	purpose := health.Plain
	for _, c := range calls {
		purpose = max(purpose, c.Purpose)
	}
	plan := n.health.Plan(purpose, time.Now())
	if plan.FirstContact {
		first := n.look(0, plan)
		if err := first.InfoErr; err.Err != nil && !err.Refused {
			n.t.miss(first.Sent, err.Err)
			n.t.finishAll(calls, n.failure(err.Err).unsent())
			return false
		}
		n.follow(n.health.Judge(first, time.Now()))
		// Some may have timed out meanwhile, and their clean-up been given up.
		if calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.finished.Load() }); len(calls) == 0 {
			return false
		}
		plan = n.health.Plan(purpose, time.Now())
	}
	if purpose > health.Plain {
		calls = n.sendPlainApart(calls, plan, how)
	}
	batches := n.split(calls, plan.Standalone, how)
	scripts := make([]redis.Cmder, 0, len(batches)+2)
	for i := range batches {
		if how.asking {
			batches[i].asking, plan.Slots = command("asking"), false // the slot does not tell who the node is
			scripts = append(scripts, batches[i].asking)
		}
		batches[i].cmd = n.eval(batches[i].calls, plan.Standalone, how)
		scripts = append(scripts, batches[i].cmd)
	}
	q, commands := n.surround(scripts, plan)
	trip := health.Trip{Sent: time.Now()}

	n.pool.use(0, func(s sender) { process(s, commands) })

	if i := slices.IndexFunc(batches, func(b batch) bool { return b.cmd.Err() == nil }); i >= 0 {
		trip.Ran, trip.Slot = true, batches[i].calls[0].Slot
		n.t.latency.note(trip.Sent)
	}
	verdict := n.judge(&q, &trip)
	var unknown []*Call
	for _, b := range batches {
		switch err := b.cmd.Err(); {
		case err == nil:
			n.answer(b, trip.Sent, &verdict)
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
		return n.run(unknown, how)
	}
	return trip.Ran
}

// sendPlainApart returns the calls that are to follow the plan. Those that need no replica
// must not wait for one, and are only among them if they were queued before that was known.
func (n *node) sendPlainApart(calls []*Call, plan health.Plan, how sendMode) (rest []*Call) {
	isPlain, waits := func(c *Call) bool { return c.Purpose == health.Plain }, plan.Acks+plan.Trial > 0
	if n.lanes.waits.Store(waits); !waits || !slices.ContainsFunc(calls, isPlain) {
		return calls
	}
	go n.t.forward(n, slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return !isPlain(c) }), how)
	return slices.DeleteFunc(slices.Clone(calls), isPlain)
}

// split keeps calls in order within each batch.
func (n *node) split(calls []*Call, standalone bool, how sendMode) []batch {
	var batches []batch
	if len(calls) <= 1 || how.apart {
		for alone := range slices.Chunk(calls, 1) {
			batches = append(batches, batch{calls: alone})
		}
		return batches
	}
	// A cluster keeps a slot together. A proxy may hash keys in any way, so there
	// only calls with the same first key are sure to belong on one shard.
	bySlot := n.t.Sharded() && !standalone
	mixed := standalone && spanKeys(calls) && n.mayMixKeys()
	type shape struct {
		script *Script
		keys   int
		slot   uint16
		first  string
	}
	index := map[shape]int{}
	for _, c := range calls {
		if c.Alone {
			batches = append(batches, batch{calls: []*Call{c}})
			continue
		}
		key := shape{script: c.Script, keys: len(c.Keys)}
		if bySlot {
			key.slot = c.Slot
		} else if !mixed {
			key.first = c.Keys[0]
		}
		i, ok := index[key]
		if !ok || len(batches[i].calls) == maxBatch {
			i, index[key] = len(batches), len(batches)
			batches = append(batches, batch{})
		}
		batches[i].calls = append(batches[i].calls, c)
	}
	return batches
}

func (n *node) eval(calls []*Call, standalone bool, how sendMode) singleShot {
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
	if args = append(args, string(n.t.Space), ""); n.t.Sharded() && !standalone {
		args[len(args)-1] = "cluster"
	}
	for _, c := range calls {
		args = append(args, c.Args[0], c.Args[1], c.Args[2])
	}
	return command(args...)
}

func (n *node) answer(b batch, sent time.Time, verdict *health.Verdict) {
	replies, err := b.cmd.Slice()
	if err != nil || len(replies) != len(b.calls) {
		n.t.finishAll(b.calls, n.t.failure(fmt.Errorf("unexpected reply %v", b.cmd.Val())))
		return
	}
	n.t.served.Store(true)
	n.t.Guard.Lock()
	defer n.t.Guard.Unlock()
	for i, c := range b.calls {
		r := Result{Ran: true, Err: verdict.For(c.Purpose, c.Unwatched), Sent: sent, Revocable: verdict.Revocable, Era: verdict.Era}
		if r.Reply, err = parseReply(replies[i]); err != nil {
			r = n.t.failure(err)
		}
		c.finish(r)
	}
}

func (n *node) fail(b batch, err error, how sendMode) {
	if n.t.redirect(n, b.calls, err, how) {
		return
	}
	r := n.failure(err)
	if answered(err) && crossSlotWords.MatchString(err.Error()) {
		if n.probe.passed.Store(nil); spanKeys(b.calls) {
			r.Err = err // it passes, since they will be sent apart
		}
	}
	if !errs.IsPermanent(r.Err) {
		n.health.Doubt()
	}
	n.t.finishAll(b.calls, r)
}

func (n *node) failure(err error) Result {
	if n.t.Sharded() && errors.Is(err, redis.ErrClosed) {
		// A cluster client closes the nodes that it has no use for, and a
		// redirection may name the address again.
		n.t.forget(n)
		n.hellos.locked(n.hellos.stop)
	}
	r := n.t.failure(err)
	if r.Unanswered {
		n.pool.suspect()
	}
	return r
}
