package swarm

import (
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// A plan is everything that a seed decides before the schedule runs.
type plan struct {
	seed      uint64
	redis     sim.Config
	prefix    string
	locks     []*lock
	processes []processPlan
	// pace is about the longest that a worker holds a lock or pauses.
	pace   time.Duration
	mix    mix
	faults []faultKind
	// latchCount is the count of a latch that is used beside the locks, or 0.
	latchCount int
	// badDay says that one long fault, or two, take the place of the workers.
	badDay bool
	// crowd is how many callers with a deadline come for one lock after the workers.
	crowd int
	// callTime is how long Redis's first primary takes for each call, or 0.
	callTime time.Duration
}

// A mix is the chance that a step uses each feature.
type mix struct {
	try, do, wait, deadline, cancel   float64
	lease, maxHold, minHold           float64
	reenter, downgrade, multi, weight float64
	forceUnlock, setPermits, fault    float64
	linger, lead, visit, wrap         float64
}

// A processPlan describes one instance of a user's service.
type processPlan struct {
	name            string
	ttl             time.Duration
	roundTrip       time.Duration
	acks            int    // or defaultAcks
	denied          string // a command, or empty
	helloDenied     bool   // the Sentinels' channel
	acceptsEviction bool
	observed        bool
	workers         int
}

const (
	defaultAcks  = -1
	permits      = 3
	redlockNodes = 3
	// stepsPerSchedule is shared among the workers. Many short schedules find more
	// than a few long ones, and their traces can be read.
	stepsPerSchedule = 18
)

type lockKind string

const (
	mutexKind     lockKind = "mutex" // an rlock or a fairlock, which exclude each other
	rwKind        lockKind = "rw"
	semaphoreKind lockKind = "sem"
	redlockKind   lockKind = "red"
)

// A lock is one name that the workers contend for.
type lock struct {
	name  string
	kind  lockKind
	modes []mode // in which it may be taken
}

// A mode is a way to take a lock.
type mode string

const (
	rlockMode    mode = "rlock"
	fairlockMode mode = "fairlock"
	readMode     mode = "read"
	writeMode    mode = "write"
	permitMode   mode = "semaphore"
	redlockMode  mode = "redlock"
)

var allLocks = []*lock{
	{"r1", mutexKind, []mode{rlockMode}},
	{"r2", mutexKind, []mode{rlockMode}},
	{"fair", mutexKind, []mode{fairlockMode}},
	{"either", mutexKind, []mode{rlockMode, fairlockMode}},
	{"rw", rwKind, []mode{readMode, writeMode}},
	{"sem", semaphoreKind, []mode{permitMode}},
	{"red", redlockKind, []mode{redlockMode}},
}

func newPlan(seed uint64) *plan {
	d := newDice(seed, "plan")
	p := &plan{
		seed: seed,
		redis: sim.Config{
			Replicas:         pick(d, 0, 0, 1, 1, 1, 2),
			ReplicaRoundTrip: d.between(100*time.Microsecond, 10*time.Millisecond),
			ClockSkew:        drawSkew(d),
			WaitForOwnWrites: d.chance(0.5),
		},
		prefix: pick(d, "", "", "app:", "{app}:"),
		locks:  some(d, pick(d, 1, 1, 2, 3), allLocks),
		pace:   pick(d, 2*time.Millisecond, 30*time.Millisecond, 400*time.Millisecond, 4*time.Second),
		mix:    drawMix(d),
	}
	roundTrip := pick(d, 200*time.Microsecond, 200*time.Microsecond, 2*time.Millisecond, 25*time.Millisecond, 80*time.Millisecond)
	for i := range pick(d, 1, 2, 2, 2, 3, 3) {
		p.processes = append(p.processes, p.drawProcess(d, string(rune('a'+i)), roundTrip))
	}
	if d.chance(0.15) {
		p.latchCount = 1 + d.IntN(4)
	}
	p.mix.wrap = pick(newDice(seed, "wrappers"), 0, 0, 0.5, 1)
	p.drawDeployment(newDice(seed, "deployment"))
	p.faults = p.drawFaultKinds(newDice(seed, "fault kinds"))
	if seed%badDayEvery == 0 { // in turn, so that even a short run has each
		p.makeBadDay(newDice(seed, "kind of day"), badDays[seed/badDayEvery%uint64(len(badDays))])
	} else {
		p.drawOverload(newDice(seed, "overload"))
	}
	return p
}

// maxMemory is that of a server which evicts.
const maxMemory = 100 << 20

func (p *plan) drawDeployment(d dice) {
	if p.redis.Replicas > 0 && d.chance(0.4) {
		p.redis.Sentinels = drawSentinels(d)
	}
	if d.chance(0.1) {
		p.redis.EvictionPolicy, p.redis.MaxMemory = "volatile-lru", maxMemory
	}
	p.redis.HideIdentity = d.chance(0.05) && p.redis.Sentinels == 0 // they need it themselves
	for i := range p.processes {
		p.processes[i].helloDenied, p.processes[i].acceptsEviction = d.chance(0.04), d.chance(0.08)
	}
}

func drawSentinels(d dice) int { return pick(d, 1, 2, 3, 3, 3, 3, 4, 5, 5) }

func drawSkew(d dice) time.Duration {
	skew := d.between(time.Microsecond, time.Minute)
	return pick(d, -skew, skew)
}

func drawMix(d dice) mix {
	return mix{
		try: d.frequency(), do: d.frequency(), wait: pick(d, 0, 0.3, 0.7), deadline: d.frequency(), cancel: d.frequency(),
		lease: d.frequency(), maxHold: d.frequency(), minHold: d.frequency() / 2,
		reenter: d.frequency(), downgrade: pick(d, 0, 0.5), multi: d.frequency(), weight: pick(d, 0, 0.5),
		forceUnlock: pick(d, 0, 0, 0, 0, 0.1), setPermits: pick(d, 0, 0.15), fault: pick(d, 0, 0.08, 0.15, 0.15, 0.3),
		linger: pick(d, 0, 0, 0.2), lead: d.frequency(), visit: pick(d, 0, 0.5),
	}
}

func (p *plan) drawProcess(d dice, name string, roundTrip time.Duration) processPlan {
	process := processPlan{
		name:      name,
		ttl:       pick(d, 30*time.Second, 30*time.Second, 30*time.Second, 5*time.Second, 2*time.Second, max(p.pace/4, 100*time.Millisecond)),
		roundTrip: pick(d, roundTrip, roundTrip, roundTrip, d.between(100*time.Microsecond, 150*time.Millisecond)),
		acks:      defaultAcks,
		observed:  d.chance(0.5),
		workers:   pick(d, 1, 2, 2, 3, 4),
	}
	if d.chance(0.15) {
		process.acks = d.IntN(p.redis.Replicas + 1)
	}
	if d.chance(0.08) {
		process.denied = pick(d, "info", "wait", "subscribe", "publish")
	}
	if process.denied == "wait" && process.acks > 0 {
		process.denied = "" // it could take no lock at all
	}
	return process
}

func (p *plan) has(kind lockKind) bool {
	return slices.ContainsFunc(p.locks, func(l *lock) bool { return l.kind == kind })
}

func (p *plan) stepsPerWorker() int {
	workers := 0
	for _, process := range p.processes {
		workers += process.workers
	}
	return min(max(stepsPerSchedule/workers, 2), 6)
}

func (p processPlan) String() string {
	return fmt.Sprintf("has %d workers, TTL %v, acks %d", p.workers, p.ttl, p.acks)
}
