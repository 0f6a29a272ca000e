package swarm

import (
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

const (
	handshakeRefused = "handshake refused"
	clientClosed     = "client closed"
	repeatedLate     = "call repeated late"
)

var partitions = []faultKind{
	{name: "partition", inject: func(in *injection) { in.partition(false) }, total: true},
	{name: "partition with loss", inject: func(in *injection) { in.partition(true) }, total: true},
}

var networkFaults = []faultKind{
	{name: "cut", inject: func(in *injection) { in.target.link.Cut() }},
	partitions[0], partitions[1],
	{name: "outage", inject: func(in *injection) { in.throughout(isScript, sim.Fail(sim.Loading)) }, total: true},
	{name: "request lost", inject: func(in *injection) { in.onCommands(sim.LoseRequest()) }},
	{name: "reply lost", inject: func(in *injection) { in.onCommands(sim.LoseReply()) }},
	{name: "request late", inject: func(in *injection) { in.onCommands(sim.HoldRequest()) }},
	{name: "reply late", inject: func(in *injection) { in.onCommands(sim.HoldReply()) }},
	{name: "request failed", inject: func(in *injection) { in.onCommands(sim.Fail(sim.Loading)) }},
	{name: "connection silent", inject: func(in *injection) { in.once(in.drawMatcher(), sim.Silence()) }},
	{name: "call repeated", inject: (*injection).repeatCalls},
	{name: repeatedLate, inject: func(in *injection) { in.once(isScript, sim.RepeatLater()) }, lasting: true},
	{name: "messages lost", inject: func(in *injection) { in.throughout(sim.Message(""), sim.LoseMessage()) }},
	{name: "message late", inject: func(in *injection) { in.once(sim.Message(""), sim.HoldMessage()) }},
	{name: "message repeated", inject: func(in *injection) { in.once(sim.Message(""), sim.RepeatMessage()) }},
	{name: handshakeRefused, inject: (*injection).refuseHandshakes, lasting: true},
	{name: "proxy error", inject: (*injection).failReplicaCheck},
}

var processFaults = []faultKind{
	{name: clientClosed, inject: (*injection).closeClient, reach: wholeProcess, lasting: true},
	{name: "process partitioned", inject: (*injection).partitionProcess, reach: wholeProcess, total: true},
	{name: "client crashed", inject: (*injection).crashProcess, reach: wholeProcess, lasting: true},
}

func isScript(c sim.Command) bool { return len(c.Calls()) > 0 }

func (in *injection) drawMatcher() sim.Matcher {
	return pick(in.dice, isScript, isScript, isScript,
		sim.Verb("join"), sim.Verb("join"), sim.Verb("poll"), sim.Verb("release"),
		sim.Verb(pick(in.dice, "try", "swap", "renew", "count", "raise", "leave")),
		sim.Named("info"), sim.Named(pick(in.dice, "wait", "hello", "subscribe")))
}

func (in *injection) onCommands(action sim.Action) {
	if in.chance(0.7) {
		in.once(in.drawMatcher(), action)
	} else {
		in.throughout(in.drawMatcher(), action)
	}
}

// once lies in wait for one command. The fault begins only when that comes.
func (in *injection) once(match sim.Matcher, action sim.Action) {
	rule := in.target.link.Once(match, action)
	select {
	case <-rule.Fired():
		in.run.history.record(func() { in.fault.From = in.run.world.Now() })
		in.last()
	case <-time.After(4*in.run.plan.pace + 20*in.target.process.roundTrip):
		in.missed()
	}
	rule.Release()
}

func (in *injection) throughout(match sim.Matcher, action sim.Action) {
	rule := in.target.link.On(match, action)
	in.last()
	rule.Release()
}

// repeatCalls runs every script twice. In a group, a call that was refused the
// first time may be granted the second, and its client never hears of that.
func (in *injection) repeatCalls() {
	rule := in.target.link.On(isScript, sim.Repeat())
	in.last()
	rule.Release()
	triesInGroup := sim.Verb("try").And(func(c sim.Command) bool { return len(c.Calls()) > 1 })
	lasting := slices.ContainsFunc(rule.Matched(), triesInGroup)
	in.run.history.record(func() { in.fault.lasting = lasting })
}

func (in *injection) partition(lossy bool) {
	link := in.target.link
	link.Partition()
	in.last()
	if lossy {
		link.Cut()
	}
	link.Heal()
}

// refuseHandshakes denies a client its name. go-redis then fails every command
// of a new connection with that error, whatever it asks.
func (in *injection) refuseHandshakes() {
	in.target.link.Cut()
	in.throughout(sim.Named("client"), sim.Fail("NOPERM this user has no permissions to run the 'client|setname' command"))
}

// failReplicaCheck answers INFO or WAIT as a proxy that has lost its server does.
func (in *injection) failReplicaCheck() {
	name := pick(in.dice, "info", "wait")
	if _, worked := in.target.link.Answered(name); worked {
		// Before the command has worked, a client rightly takes this for a refusal.
		in.throughout(sim.Named(name), sim.Fail("ERR upstream failure"))
	}
}

// partitionProcess takes every server from a process at once. Faults on single
// links seldom add up to a redlock's majority.
func (in *injection) partitionProcess() {
	clients := in.target.process.clients()
	for _, c := range clients {
		c.link.Partition()
	}
	in.last()
	for _, c := range clients {
		c.link.Heal()
	}
}

// closeClient mostly waits for a script, so that Close meets a call at each of its steps.
func (in *injection) closeClient() {
	if in.chance(0.7) {
		rule := in.target.link.Once(in.drawMatcher(), sim.Count())
		select {
		case <-rule.Fired():
			time.Sleep(in.between(time.Microsecond, 2*in.target.process.roundTrip))
		case <-time.After(in.moment()):
		}
		rule.Release()
		in.run.history.record(func() { in.fault.From = in.run.world.Now() })
	}
	in.run.close(in.target)
}

// crashProcess closes the clients only to end the holds. Redis hears nothing of it.
func (in *injection) crashProcess() {
	clients := in.target.process.clients()
	for _, c := range clients {
		c.link.Sever()
	}
	in.struck()
	for _, c := range clients {
		in.run.close(c)
	}
}
