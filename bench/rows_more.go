package main

import (
	"slices"
	"time"

	"github.com/go-redsync/redsync/v4"

	"github.com/keyhold-go/keyhold"
)

// flat is how much more a cycle may cost among 10,000 others than among 10.
const flat = 1.5

var together = load{goroutines: many.goroutines, names: oneName, shared: true}

// moreRows are the other options, deployments and kinds of lock.
func moreRows(holds int, ttl time.Duration) []row {
	acked := ours{client: []keyhold.ClientOption{keyhold.WithReplicaAcks(1)}}
	return grouped("more", 0.5, []row{
		{
			name: "hot-lease", title: "hot with Lease(10s), far",
			runs:  hot.over(far).versus(ours{options: []keyhold.Option{keyhold.Lease(10 * time.Second)}}),
			goals: []goal{toPeers(rate, 1.6)},
		},
		{
			name: "many-replica", title: "many, a replica acknowledging keyhold only", deploy: replicated,
			runs: many.versus(acked), goals: []goal{toPeers(rate, 1)},
		},
		{
			name: "hot-replica", title: "hot, a replica acknowledging keyhold only", deploy: replicated,
			runs: hot.versus(acked), goals: []goal{toPeers(rate, 1)},
		},
		clusterRow(),
		fairlockRow(),
		sharedRow("rwlock", "rwlock readers on one name", readers),
		sharedRow("semaphore", "semaphore permits on one name", permits),
		multilockRow("multilock-solo", "multilock of 10 names, 1 goroutine", solo),
		multilockRow("multilock-many", "multilock of 10 names, 256 goroutines", many),
		bulkRow(),
		redlockRow(),
		limiterRow("ratelimit-many", "ratelimit, 256 goroutines, a name each", many),
		limiterRow("ratelimit-hot", "ratelimit, 256 goroutines, one name", together),
		holdsRow(holds, ttl),
		parkedRow(),
		cliRow(),
	})
}

// clusterRow compares like with like: each shard has a replica, which no peer waits for.
func clusterRow() row {
	const acked = "keyhold with acks"
	return row{
		name: "cluster", title: "many on a three-shard cluster", deploy: cluster,
		runs: append(
			many.versus(ours{client: []keyhold.ClientOption{keyhold.WithReplicaAcks(0)}}),
			many.by(ours{label: acked}.contender())...),
		goals: []goal{
			{what: "cycles, no acks, to rueidislock", metric: rate, against: []string{libRueidislock}, target: 1},
			{what: "cycles, no acks, to the others", metric: rate, against: []string{libRedsync, libRedislock}, target: 2},
			{what: "cycles, replicas acknowledging keyhold", metric: rate, of: acked, against: lockPeers, target: noTarget},
		},
	}
}

func fairlockRow() row {
	const baseline, few, crowd = "rlock's fleet", "10 waiters", "10,000 waiters"
	queue := func(label string, l load) []run {
		l.prepare = queueUp(l.goroutines)
		return l.by(ours{label: label, kind: fairlocks}.contender())
	}
	return row{
		name: "fairlock", title: "fairlock",
		runs: slices.Concat(
			queue(libKeyhold, fleet.of(1000)),
			fleet.by(ours{label: baseline}.contender()),
			queue(few, hot.of(10)),
			queue(crowd, hot.of(10_000))),
		goals: []goal{
			{what: "cycles, 1,000 waiters on 32 clients, far", metric: rate, against: []string{baseline}, target: 0.8},
			{what: "hand-off, 10,000 waiters on 4 clients", metric: period, of: crowd, against: []string{few}, target: flat},
		},
	}
}

func sharedRow(name, title string, k kind) row {
	const baseline, few, crowd = "rlock's many", "10 holders", "10,000 holders"
	beside := func(label string, holders int) []run {
		l := together.of(1)
		l.prepare = standBy(k, holders)
		return l.by(ours{label: label, kind: k}.contender())
	}
	return row{
		name: name, title: title,
		runs: slices.Concat(
			together.by(ours{kind: k}.contender()),
			many.by(ours{label: baseline}.contender()),
			beside(few, 10),
			beside(crowd, 10_000)),
		goals: []goal{
			{what: "cycles, 256 goroutines", metric: rate, against: []string{baseline}, target: 0.6},
			{what: "a cycle beside 10,000 holders", metric: period, of: crowd, against: []string{few}, target: flat},
		},
	}
}

func multilockRow(name, title string, l load) row {
	const names = 10
	return row{
		name: name, title: title,
		runs:  l.by(append([]contender{ours{kind: multilocks(names)}.contender()}, l.redislocks(callLock, names)...)...),
		goals: []goal{{metric: rate, against: []string{libRedislock}, target: 1}},
	}
}

func redlockRow() row {
	// The healthy run has the proxy too, so that the silence is the only difference.
	const healthy, wounded = "all healthy", "one black-holed"
	redlock := func(label string) contender { return ours{label: label, kind: redlocks}.contender() }
	return row{
		name: "redlock", title: "redlock, 5 servers, 256 goroutines", deploy: servers(5),
		runs: slices.Concat(
			many.by(redlock(libKeyhold)),
			many.by(many.redsyncs(libRedsync, callLock)...),
			many.by(many.redsyncs(libRedsync+", fail fast", callLock, redsync.WithFailFast(true))...),
			many.over(proxied).by(redlock(healthy)),
			many.over(blackHoled).by(redlock(wounded))),
		goals: []goal{
			{metric: rate, against: []string{libRedsync}, target: 3},
			{what: "mean latency, one server black-holed", metric: latency, of: wounded, against: []string{healthy}, target: 1.5},
		},
	}
}
