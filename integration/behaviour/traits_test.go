package behaviour

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// traits is how one kind of lock differs from the others.
type traits struct {
	pkg      string // what an Event calls it
	reenters bool
	shared   bool // two of its holds do not conflict
	queues   bool // its waiters have places in Redis
	fifo     bool // goroutines, and not only clients, are served in arrival order
	// members are the locks that it is stored as.
	members []member
	// neighbour, if the kind has one, fits beside one hold and conflicts with two.
	neighbour func(*keyhold.Client, string) keyhold.Locker
}

type member struct {
	suffix string // of its name
	admin  func(*keyhold.Client, string) admin
}

type admin interface {
	Inspect(context.Context) (keyhold.State, error)
	ForceUnlock(context.Context) (bool, error)
}

func asRlock(c *keyhold.Client, name string) admin     { return rlock.New(c, name) }
func asFairlock(c *keyhold.Client, name string) admin  { return fairlock.New(c, name) }
func asRWLock(c *keyhold.Client, name string) admin    { return rwlock.New(c, name) }
func asSemaphore(c *keyhold.Client, name string) admin { return semaphore.New(c, name, 3) }

var traitsOf = map[string]traits{
	"rlock":    {pkg: "rlock", reenters: true, queues: true, members: []member{{"", asRlock}}},
	"fairlock": {pkg: "fairlock", reenters: true, queues: true, fifo: true, members: []member{{"", asFairlock}}},
	"write":    {pkg: "rwlock", reenters: true, queues: true, fifo: true, members: []member{{"", asRWLock}}},
	"read": {
		pkg: "rwlock", reenters: true, shared: true, queues: true, fifo: true, members: []member{{"", asRWLock}},
		neighbour: func(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Read() },
	},
	"semaphore": {
		pkg: "semaphore", queues: true, fifo: true, members: []member{{"", asSemaphore}},
		neighbour: func(c *keyhold.Client, name string) keyhold.Locker { return semaphore.New(c, name, 3) },
	},
	"multilock": {pkg: "multilock", reenters: true, queues: true, members: []member{{"", asRlock}, {":second", asFairlock}}},
	"redlock":   {pkg: "redlock", reenters: true, members: []member{{"", asRlock}}},
}

// A setting is one kind of lock on one topology.
type setting struct {
	traits
	kind     rig.Kind
	topology testenv.Topology
}

// A filter says which settings a test applies to.
type filter func(setting) bool

func settings(applies filter) (list []setting) {
	for _, topology := range testenv.Topologies() {
		for _, kind := range rig.Kinds {
			its, known := traitsOf[kind.Name]
			if !known {
				panic("the table of traits lacks " + kind.Name)
			}
			if s := (setting{its, kind, topology}); applies(s) {
				list = append(list, s)
			}
		}
	}
	return list
}

func (s setting) String() string { return string(s.topology) + "/" + s.kind.Name }

func all(setting) bool              { return true }
func reentrant(s setting) bool      { return s.reenters }
func notReentrant(s setting) bool   { return !s.reenters }
func queueing(s setting) bool       { return s.queues }
func inArrivalOrder(s setting) bool { return s.fifo }
func withNeighbour(s setting) bool  { return s.neighbour != nil }
func readWrite(s setting) bool      { return s.kind.Name == "write" }
func composite(s setting) bool      { return len(s.members) > 1 }
func standalone(s setting) bool     { return s.topology == testenv.SingleTopology }

// subscribing leaves out a redlock whose server is a cluster, which always polls.
func subscribing(s setting) bool { return s.queues || s.topology != testenv.ClusterTopology }
