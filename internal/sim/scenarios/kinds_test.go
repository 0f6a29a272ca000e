package scenarios

import (
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A kind is one way to lock a name on one client.
type kind struct {
	name string
	new  func(c *keyhold.Client, name string) keyhold.Locker
}

// The multi-lock also takes name+":second", and the redlock has a single server.
var kinds = []kind{
	{"rlock", func(c *keyhold.Client, name string) keyhold.Locker { return rlock.New(c, name) }},
	{"fairlock", func(c *keyhold.Client, name string) keyhold.Locker { return fairlock.New(c, name) }},
	{"write", func(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Write() }},
	{"read", func(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Read() }},
	{"semaphore", func(c *keyhold.Client, name string) keyhold.Locker { return semaphore.New(c, name, 3).Weight(2) }},
	{"multilock", func(c *keyhold.Client, name string) keyhold.Locker {
		return multilock.New(fairlock.New(c, name+":second"), rlock.New(c, name))
	}},
	{"redlock", func(c *keyhold.Client, name string) keyhold.Locker { return redlock.New([]*keyhold.Client{c}, name) }},
}

// forKinds plays a scenario once for each of the kinds.
func forKinds(t *testing.T, kinds []kind, play func(t *testing.T, w *sim.World, redis *sim.Service, k kind)) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) { play(t, w, redis, k) })
		})
	}
}
