package main

import (
	"context"
	"errors"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A kind is one format in Redis. rlock, fairlock and redlock share the first.
type kind struct {
	name      string
	redisType string
	open      func(*keyhold.Client, string) (keyhold.Locker, keyhold.Admin)
}

var kinds = []kind{
	{"rlock", "hash", func(c *keyhold.Client, name string) (keyhold.Locker, keyhold.Admin) {
		m := rlock.New(c, name)
		return m, m
	}},
	{"rwlock", "hash", func(c *keyhold.Client, name string) (keyhold.Locker, keyhold.Admin) {
		m := rwlock.New(c, name)
		return m.Write(), m
	}},
	{"semaphore", "zset", func(c *keyhold.Client, name string) (keyhold.Locker, keyhold.Admin) {
		s := semaphore.New(c, name, 1)
		return s, s
	}},
}

// A lock is what Redis has under one name. Without a kind, that is nothing.
type lock struct {
	keyhold.State
	kind   string
	locker keyhold.Locker
}

func (l lock) held() bool { return len(l.Holders) > 0 }

// count is the number of open holds, or of permits taken.
func (l lock) count() (n int) {
	for _, h := range l.Holders {
		n += max(h.Count, h.Weight)
	}
	return n
}

var errNoLock = errors.New("is not a lock: the key holds other data")

// read tries the kinds that are stored as redisType, or all if that is empty. It
// returns errNoLock for a key that is none of them.
func (c *connection) read(ctx context.Context, name, redisType string) (lock, error) {
	found, fits := lock{State: keyhold.State{Name: name}}, false
	for _, k := range kinds {
		if redisType != "" && redisType != k.redisType {
			continue
		}
		locker, admin := k.open(c.client, name)
		state, err := admin.Inspect(ctx)
		l := lock{State: state, kind: k.name, locker: locker}
		switch {
		case errors.Is(err, keyhold.ErrWrongKind):
			continue
		case err != nil || l.held():
			return l, err
		case len(l.Waiters) > 0 || l.PermitsStored:
			found = l
		}
		fits = true
	}
	if !fits {
		return found, exitf(exitWrongKind, "%q %w", name, errNoLock)
	}
	return found, nil
}
