package swarm

import (
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

const (
	// restartEmpty loses tombstones too, so a late request can leave a grant.
	restartEmpty = "restart empty"
	twoPrimaries = "failover, old primary up"
)

var laggingReplica = faultKind{name: "replica lagging", inject: (*injection).lag, reach: wholeService, minReplicas: 1}

var serverFaults = []faultKind{
	{name: "server paused", inject: (*injection).pause, reach: wholeService, total: true},
	{name: "scripts flushed", inject: func(in *injection) { in.target.service.Primary().FlushScripts() }, reach: wholeService},
	{name: "restart with data", inject: func(in *injection) { in.restart(false) }, reach: wholeService, total: true},
	{name: restartEmpty, inject: func(in *injection) { in.restart(true) }, reach: wholeService, lasting: true},
	laggingReplica,
	{name: "replica restarted", inject: (*injection).restartReplica, reach: wholeService, minReplicas: 1},
}

var failovers = []faultKind{
	{name: "failover after a crash", inject: (*injection).failOverCrashed, reach: wholeService, minReplicas: 1, lasting: true},
	{name: "failover, planned", inject: (*injection).failOverPlanned, reach: wholeService, minReplicas: 1, lasting: true},
	{name: twoPrimaries, inject: (*injection).failOverLive, reach: wholeService, minReplicas: 1, lasting: true},
}

func (in *injection) pause() {
	server := in.target.service.Primary()
	server.Pause()
	in.last()
	server.Resume()
}

func (in *injection) restart(empty bool) {
	server := in.target.service.Primary()
	server.Crash()
	if empty {
		in.run.noteWipe(in.target.service)
		server.Wipe()
	}
	in.last()
	loading := pick(in.dice, 0, in.moment())
	server.Restart(loading)
	time.Sleep(loading)
}

func (in *injection) lag() {
	replicas := in.target.service.Replicas()
	lagging := pick(in.dice, replicas, some(in.dice, 1, replicas))
	for _, replica := range lagging {
		replica.Lag()
	}
	in.last()
	for _, replica := range lagging {
		replica.CatchUp()
	}
}

func (in *injection) restartReplica() {
	replica := pick(in.dice, in.target.service.Replicas()...)
	replica.Crash()
	in.last()
	replica.Restart(0)
}

// chooseSuccessor returns the replica to promote. It may have only just come
// online, which clients have yet to learn, and it may lack the latest writes.
func (in *injection) chooseSuccessor() *sim.Server {
	replica := pick(in.dice, in.target.service.Replicas()...)
	if in.chance(0.3) {
		replicas := in.target.service.Replicas()
		for _, r := range replicas {
			r.Crash()
		}
		time.Sleep(in.between(10*time.Millisecond, 2*time.Second) + in.moment())
		for _, r := range replicas {
			if r.Restart(0); r != replica && in.chance(0.5) {
				r.Lag()
			}
		}
	}
	if in.chance(0.8) {
		replica.Lag()
		in.struck()
		in.awaitTraffic()
	}
	return replica
}

// awaitTraffic returns a moment later, or just as the primary has done something
// that the target client will rely on.
func (in *injection) awaitTraffic() {
	link := in.target.link
	var rule *sim.Rule
	switch in.IntN(3) {
	case 0:
		time.Sleep(in.moment())
		return
	case 1:
		rule = link.Once(sim.Message("grant "), sim.DelayMessage(0))
	default:
		rule = link.Once(isScript, sim.Count())
	}
	select {
	case <-rule.Fired():
		time.Sleep(in.between(time.Microsecond, 2*in.target.process.roundTrip))
	case <-time.After(2*in.run.plan.pace + in.moment()):
	}
	rule.Release()
}

func (in *injection) failOverCrashed() {
	service := in.target.service
	old, successor := service.Primary(), in.chooseSuccessor()
	if in.chance(0.5) {
		old.Crash()
		time.Sleep(in.moment())
	}
	service.Failover(successor)
	in.run.lookEverywhere()
	in.last()
	old.Restart(0)
	old.Follow(successor)
}

// failOverPlanned lets the successor catch up first, as FAILOVER does.
func (in *injection) failOverPlanned() {
	service := in.target.service
	old, successor := service.Primary(), pick(in.dice, service.Replicas()...)
	old.Pause()
	time.Sleep(in.run.plan.redis.ReplicaRoundTrip + in.moment())
	successor.Promote()
	in.demoteOthers(successor)
	old.Resume()
	in.last()
	in.reconnectAll()
}

// failOverLive leaves the old primary taking writes for a while, as a bare
// SENTINEL FAILOVER does. Some clients move at once, and some go on dialling it.
func (in *injection) failOverLive() {
	old, successor := in.target.service.Primary(), in.chooseSuccessor()
	successor.Promote()
	in.run.lookEverywhere()
	for _, c := range in.fault.clients {
		switch in.IntN(3) {
		case 0:
			c.link.Cut()
		case 1:
			c.link.Pin(old)
		}
	}
	in.struck()
	time.Sleep(pick(in.dice, time.Microsecond, in.moment(), in.duration))
	in.demoteOthers(successor)
	in.run.lookEverywhere()
	in.last()
	in.reconnectAll()
}

func (in *injection) demoteOthers(primary *sim.Server) {
	for _, other := range in.target.service.Replicas() {
		other.Follow(primary)
	}
}

// reconnectAll moves every client to the primary. Half of them keep their
// connections, and find out by themselves that those lead to a replica.
func (in *injection) reconnectAll() {
	for _, c := range in.fault.clients {
		c.link.Pin(nil)
		if in.chance(0.5) {
			c.link.Cut()
		}
	}
}
