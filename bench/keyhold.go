package main

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A kind makes a lock value, given a client of each deployment.
type kind func(clients []*keyhold.Client, name string) keyhold.Locker

func rlocks(c []*keyhold.Client, name string) keyhold.Locker    { return rlock.New(c[0], name) }
func fairlocks(c []*keyhold.Client, name string) keyhold.Locker { return fairlock.New(c[0], name) }
func readers(c []*keyhold.Client, name string) keyhold.Locker   { return rwlock.New(c[0], name).Read() }
func writers(c []*keyhold.Client, name string) keyhold.Locker   { return rwlock.New(c[0], name).Write() }
func redlocks(c []*keyhold.Client, name string) keyhold.Locker  { return redlock.New(c, name) }

func permits(c []*keyhold.Client, name string) keyhold.Locker {
	const enoughForAll = 1 << 20
	return semaphore.New(c[0], name, enoughForAll)
}

func multilocks(n int) kind {
	return func(c []*keyhold.Client, name string) keyhold.Locker {
		return multilockOf(c[0], partNames(name, n)...)
	}
}

func multilockOf(c *keyhold.Client, names ...string) keyhold.Locker {
	members := make([]keyhold.Locker, len(names))
	for i, name := range names {
		members[i] = rlock.New(c, name)
	}
	return multilock.New(members...)
}

// A call is the method that takes the lock. The peers have no Do, and lock.
type call int

const (
	callLock call = iota
	callTryLock
	callDo
)

// ours is a way of using keyhold. The zero value is rlock's Lock, with every default.
type ours struct {
	label   string
	kind    kind
	call    call
	client  []keyhold.ClientOption
	options []keyhold.Option
}

func (o ours) contender() contender {
	if o.kind == nil {
		o.kind = rlocks
	}
	if o.label == "" {
		o.label = libKeyhold
	}
	return contender{libKeyhold, o.label, func(r route, undo *closers) (cycle, error) {
		clients, err := r.keyholds(undo, o.client...)
		return func(ctx context.Context, name string, work func()) error {
			return o.cycle(ctx, o.kind(clients, name), work)
		}, err
	}}
}

func (o *ours) cycle(ctx context.Context, mu keyhold.Locker, work func()) error {
	var hold *keyhold.Hold
	var err error
	switch o.call {
	case callDo:
		return mu.Do(ctx, func(context.Context) error { work(); return nil }, o.options...)
	case callTryLock:
		hold, err = mu.TryLock(ctx, o.options...)
	case callLock:
		hold, err = mu.Lock(ctx, o.options...)
	}
	if err != nil {
		return err
	}
	work()
	return hold.Unlock()
}

// keyholds returns a Client of each deployment, on go-redis's default pool.
func (r route) keyholds(undo *closers, opts ...keyhold.ClientOption) ([]*keyhold.Client, error) {
	var clients []*keyhold.Client
	for _, rdb := range r.dial(undo, 0) {
		client, err := newClient(rdb, undo, opts...)
		if err != nil {
			return nil, err
		}
		clients = append(clients, client)
	}
	return clients, nil
}

func newClient(rdb redis.UniversalClient, undo *closers, opts ...keyhold.ClientOption) (*keyhold.Client, error) {
	client, err := keyhold.New(rdb, opts...)
	if err == nil {
		undo.add(func() { client.Close() })
	}
	return client, err
}
