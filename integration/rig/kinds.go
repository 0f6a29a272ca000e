package rig

import (
	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A Kind is one way to lock a name on one client.
type Kind struct {
	Name string
	New  func(c *keyhold.Client, name string) keyhold.Locker
	// Rival conflicts with New. It is New itself unless the kind is shared.
	Rival func(c *keyhold.Client, name string) keyhold.Locker
}

func exclusive(name string, build func(*keyhold.Client, string) keyhold.Locker) Kind {
	return Kind{Name: name, New: build, Rival: build}
}

func write(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Write() }

// Kinds is every kind of lock. The multi-lock also takes name+":second", and the
// redlock has a single server.
var Kinds = []Kind{
	exclusive("rlock", func(c *keyhold.Client, name string) keyhold.Locker { return rlock.New(c, name) }),
	exclusive("fairlock", func(c *keyhold.Client, name string) keyhold.Locker { return fairlock.New(c, name) }),
	exclusive("write", write),
	{Name: "read", Rival: write, New: func(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Read() }},
	exclusive("semaphore", func(c *keyhold.Client, name string) keyhold.Locker { return semaphore.New(c, name, 3).Weight(2) }),
	exclusive("multilock", func(c *keyhold.Client, name string) keyhold.Locker {
		return multilock.New(fairlock.New(c, name+":second"), rlock.New(c, name))
	}),
	exclusive("redlock", func(c *keyhold.Client, name string) keyhold.Locker { return redlock.New([]*keyhold.Client{c}, name) }),
}
