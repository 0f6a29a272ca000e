package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/health"
)

// This file takes what a round trip showed to package health, and does what that asks for.

// ReachOf tells how rdb finds its server.
func ReachOf(rdb redis.UniversalClient) health.Reach {
	switch rdb := rdb.(type) {
	case Cluster:
		return health.Routed
	case single:
		if rdb.Options().Addr == "FailoverClient" { // go-redis shows it in no other way
			return health.Failover
		}
		return health.Direct
	}
	return health.Wrapped
}

// look makes a round trip with no script. It is a pipeline even for one command, so that
// it meets the connections that grants do, and not those that the application blocks on.
func (n *node) look(timeout time.Duration, plan health.Plan) *health.Trip {
	trip := &health.Trip{Sent: time.Now()}
	q, commands := n.surround(nil, plan)
	n.pool.use(timeout, func(s sender) { pipeline(s, commands) })
	if n.readAnswers(&q, trip); trip.Info != nil {
		n.t.latency.note(trip.Sent)
	}
	n.health.Record(trip, time.Now())
	return trip
}

// judge returns the verdict on a round trip with scripts.
func (n *node) judge(q *questions, trip *health.Trip) health.Verdict {
	n.readAnswers(q, trip)
	if !n.health.Record(trip, time.Now()) {
		n.look(0, health.Plan{Whole: true})
		if !n.health.Record(trip, time.Now()) {
			n.health.Doubt()
		}
	}
	v := n.follow(n.health.Judge(trip, time.Now()))
	if v.AskPrimaries && trip.Ran {
		n.askPrimaries(v.Era, func() bool {
			v = n.follow(n.health.Judge(trip, time.Now()))
			return !v.AskPrimaries
		})
	}
	if trip.Ran && v.Listen {
		n.hellos.listen(v.Era)
	}
	return v
}

// follow does what any verdict may ask for.
func (n *node) follow(v health.Verdict) health.Verdict {
	for _, w := range v.Warnings {
		n.t.Logger.Warn(w.Text, zap.Error(w.Err))
	}
	if v.Replaced {
		if n.t.reach != health.Direct {
			n.hellos.moveOn()
		}
		n.t.Replaced()
	}
	return v
}

// Heartbeat asks the server that key belongs on for its Era, which is zero if it does
// not tell. Done runs under the Guard, and never from within Heartbeat.
func (t *Transport) Heartbeat(key string, done func(Result)) {
	go func() {
		r := t.heartbeat(key)
		t.Guard.Lock()
		defer t.Guard.Unlock()
		done(r)
	}()
}

// Sweep has the dead connections to the server that key belongs on dropped, and returns at once.
func (t *Transport) Sweep(key string) {
	go func() {
		if n, err := t.nodeFor(key); err == nil {
			n.pool.sweep()
		}
	}()
}

// heartbeatTimeout replaces the usual one, which is longer than a successor's pause.
const heartbeatTimeout = 1500 * time.Millisecond

func (t *Transport) nodeFor(key string) (*node, error) {
	if !t.Sharded() {
		return t.only, nil
	}
	primary, err := t.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return nil, err
	}
	return t.nodeOf(primary), nil
}

func (t *Transport) heartbeat(key string) Result {
	n, err := t.nodeFor(key)
	if err != nil {
		return t.failure(err).unsent()
	}
	v, err := n.heartbeat()
	if err != nil {
		return n.failure(err)
	}
	if v.Listen {
		n.hellos.listen(v.Era)
	}
	if v.AskPrimaries {
		n.askPrimaries(v.Era, func() bool { return true })
	}
	if t.Sharded() && v.Demoted {
		t.cluster.ReloadState(context.Background())
	}
	return Result{Era: v.Era}
}

func (n *node) heartbeat() (health.Verdict, error) {
	plan := n.health.PlanHeartbeat(time.Now())
	if !plan.Whole {
		return health.Verdict{}, nil
	}
	trip := n.look(heartbeatTimeout, plan)
	if err := trip.InfoErr.Err; err != nil && !refuses(err, true) {
		return health.Verdict{}, err
	}
	return n.follow(n.health.Judge(trip, time.Now())), nil
}
