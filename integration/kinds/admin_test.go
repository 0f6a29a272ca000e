package kinds

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

type admin interface {
	inspector
	ForceUnlock(context.Context) (bool, error)
}

// An administered is a kind that has Inspect and ForceUnlock.
type administered struct {
	rig.Kind
	admin func(*keyhold.Client, string) admin
	// storage is equal for the kinds that can share a name.
	storage string
	// holder and waiter are how Inspect describes the requests of New and Rival.
	holder, waiter keyhold.Request
}

func administeredKinds() (kinds []administered) {
	rw := func(c *keyhold.Client, name string) admin { return rwlock.New(c, name) }
	read, write, two := keyhold.Request{Mode: "read"}, keyhold.Request{Mode: "write"}, keyhold.Request{Weight: 2}
	known := map[string]administered{
		"rlock":    {storage: "mutex", admin: func(c *keyhold.Client, name string) admin { return rlock.New(c, name) }},
		"fairlock": {storage: "mutex", admin: func(c *keyhold.Client, name string) admin { return fairlock.New(c, name) }},
		"write":    {storage: "rwlock", admin: rw, holder: write, waiter: write},
		"read":     {storage: "rwlock", admin: rw, holder: read, waiter: write},
		"semaphore": {
			storage: "semaphore", holder: two, waiter: two,
			admin: func(c *keyhold.Client, name string) admin { return semaphore.New(c, name, 3) },
		},
	}
	for _, kind := range rig.Kinds {
		if k, ok := known[kind.Name]; ok {
			k.Kind = kind
			kinds = append(kinds, k)
		}
	}
	return kinds
}

func eachAdministered(t *testing.T, test func(scene, administered)) {
	t.Parallel()
	for _, k := range administeredKinds() {
		t.Run(k.Name, func(t *testing.T) { test(newScene(t), k) })
	}
}

func (s scene) force(l admin, want bool) {
	s.Helper()
	freed, err := l.ForceUnlock(s.ctx)
	rig.Is(s, err, nil)
	equal(s, "ForceUnlock found a holder", freed, want)
}

func TestInspectDescribesHoldersAndWaiters(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		seen := k.admin(s.client(), s.name)
		standing(s, seen, 0)
		equal(s, "a free lock's TTL", inspect(s, seen).TTL, 0)

		began := time.Now()
		l := k.New(s.client(keyhold.WithLabel("billing 7@eu")), s.name)
		h, count := s.lock(l, keyhold.Lease(time.Hour)), 1
		if k.storage != "semaphore" {
			count = rig.Lock(h.Context(), s, l).Depth()
		}
		labels := []string{"second", "third"}
		for _, label := range labels {
			enqueue(s.ctx, s, seen, k.Rival(s.client(keyhold.WithLabel(label)), s.name))
		}

		standing(s, seen, 2, h)
		state := inspect(s, seen)
		elapsed := time.Since(began) + time.Second
		equal(s, "name", state.Name, s.name)
		k.holder.Owner, k.holder.Label = h.Owner(), "billing 7@eu"
		equal(s, "holder", state.Holders[0].Request, k.holder)
		equal(s, "count", state.Holders[0].Count, count)
		for _, left := range []time.Duration{state.TTL, state.Holders[0].TTL} {
			if (time.Hour - left).Abs() > elapsed {
				s.Fatalf("%v is left of an hour, after %v", left, elapsed)
			}
		}
		for i, w := range state.Waiters {
			k.waiter.Owner, k.waiter.Label = w.Owner, labels[i]
			equal(s, "waiter", w.Request, k.waiter)
			if w.Waited <= 0 || w.Waited > elapsed {
				s.Fatalf("it has waited %v of %v", w.Waited, elapsed)
			}
		}
	})
}

func TestForceUnlockLetsTheNextInAndTheHolderFindsOut(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		operator := k.admin(s.client(), s.name)
		s.force(operator, false)
		h := s.lock(k.New(s.client(short), s.name))
		first := enqueue(s.ctx, s, operator, k.Rival(s.client(), s.name))
		enqueue(s.ctx, s, operator, k.Rival(s.client(), s.name))
		s.force(operator, true)
		next := granted(s, first)
		equal(s, "the fence has risen", next.Fence() > h.Fence(), true)
		lost(s, h)
		rig.Is(s, h.Unlock(), keyhold.ErrLost)
		standing(s, operator, 1, next)
	})
}

func TestAForceUnlockThatRunsTwiceSparesTheNextHolder(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		c, proxy := rig.Proxied(s, s.server)
		operator := k.admin(c, s.name)
		s.lock(k.New(s.client(), s.name))
		waiter := enqueue(s.ctx, s, operator, k.Rival(s.client(), s.name))
		twice := proxy.On(faultproxy.Script(s.name), faultproxy.Duplicate())
		s.force(operator, true)
		equal(s, "some call ran twice", twice.Fired() > 0, true)
		standing(s, operator, 0, granted(s, waiter))
	})
}

func TestForceUnlockEndsItsOwnClientsHoldAtOnce(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		c := s.client()
		h := s.lock(k.New(c, s.name))
		s.force(k.admin(c, s.name), true)
		rig.Is(s, h.Err(), keyhold.ErrLost)
	})
}

func TestForceUnlockEndsAMinHold(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		c := s.client()
		unlock(s, s.lock(k.New(c, s.name), keyhold.MinHold(time.Hour)))
		tryFails(s, k.Rival(c, s.name), keyhold.ErrBusy)
		s.force(k.admin(c, s.name), true)
		unlock(s, try(s, k.Rival(c, s.name)))
	})
}

func TestForceUnlockRemovesEveryReaderAndMarker(t *testing.T) {
	s := newScene(t)
	m, operator := s.rw(), s.rw()
	s.lock(m.Read())
	rig.Lock(s.lock(m.Read()).Context(), t, m.Read())
	s.force(operator, true)
	equal(t, "keys left", len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())), 0)

	rig.Lock(s.lock(m.Write()).Context(), t, m.Read())
	s.force(operator, true)
	equal(t, "keys left", len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())), 0)
}

func TestForceUnlockTakesEveryPermitAndKeepsTheLimit(t *testing.T) {
	s := newScene(t)
	sem, operator := s.sem(2), s.sem(9)
	rig.Is(t, operator.SetPermits(s.ctx, 4), nil)
	forced := s.lock(sem.Weight(3))
	s.lock(sem)
	s.force(operator, true)
	all := try(t, operator.Weight(4))
	rig.Is(t, forced.Unlock(), keyhold.ErrLost)
	tryFails(t, operator, keyhold.ErrBusy)
	standing(t, operator, 0, all)
}

// wrongFor checks that every call of k refuses the key, and leaves it as it was.
func (s scene) wrongFor(c *keyhold.Client, k administered) {
	s.Helper()
	before, left := must(s.rdb.Dump(s.ctx, s.name).Result()), timeLeft(s.rdb, s.name)
	tryFails(s, k.New(c, s.name), keyhold.ErrWrongKind)
	refused(s, rig.Go(s.ctx, k.New(c, s.name)), keyhold.ErrWrongKind)
	_, err := k.admin(c, s.name).Inspect(s.ctx)
	rig.Is(s, err, keyhold.ErrWrongKind)
	_, err = k.admin(c, s.name).ForceUnlock(s.ctx)
	rig.Is(s, err, keyhold.ErrWrongKind)
	if sem, ok := k.admin(c, s.name).(*semaphore.Semaphore); ok {
		rig.Is(s, sem.SetPermits(s.ctx, 5), keyhold.ErrWrongKind)
	}
	equal(s, "the key's value", must(s.rdb.Dump(s.ctx, s.name).Result()), before)
	if change := timeLeft(s.rdb, s.name) - left; change > 0 || change < -time.Minute {
		s.Fatalf("the key's expiry moved by %v", change)
	}
}

func TestAnotherKindOfLockIsTheWrongKind(t *testing.T) {
	eachAdministered(t, func(s scene, holder administered) {
		c := s.client()
		h := s.lock(holder.New(c, s.name), keyhold.Lease(time.Hour))
		for _, k := range administeredKinds() {
			if k.storage == holder.storage {
				tryFails(s, k.Rival(c, s.name), keyhold.ErrBusy)
			} else {
				s.wrongFor(c, k)
			}
		}
		unlock(s, h)
	})
}

const someOwner = "0b5e7c1a-9d3f-4c62-8a17-5f0e2d9b6c43:1"

// usersData maps a description to a command that lacks only its key.
var usersData = map[string][]any{
	"string":                      {"set", "value"},
	"list":                        {"rpush", "job"},
	"set":                         {"sadd", "member"},
	"sorted set":                  {"zadd", 1, "1 member"},
	"hash":                        {"hset", "name", "value"},
	"hash with a read mode":       {"hset", "mode", "read", "path", "1"},
	"hash with a write mode":      {"hset", "mode", "write", "path", "1"},
	"hash with only a mode":       {"hset", "mode", "read"},
	"hash with an owner and more": {"hset", someOwner, "1", "name", "value"},
}

func (s scene) store(key string, command []any) {
	must(s.rdb.Do(s.ctx, append([]any{command[0], key}, command[1:]...)...).Result())
}

func TestUsersDataIsTheWrongKind(t *testing.T) {
	t.Parallel()
	for name, command := range usersData {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c := s.client()
			s.store(s.name, command)
			for range 2 { // with no expiry, then with one
				for _, k := range administeredKinds() {
					s.wrongFor(c, k)
				}
				for _, k := range rig.Kinds {
					refused(t, rig.Go(s.ctx, k.New(c, s.name)), keyhold.ErrWrongKind)
				}
				must(s.rdb.Expire(s.ctx, s.name, time.Hour).Result())
			}
		})
	}
}

func TestALockWithNoExpiryIsTheWrongKind(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		s.lock(k.New(s.client(), s.name), keyhold.Lease(time.Hour))
		must(s.rdb.Persist(s.ctx, s.name).Result())
		s.wrongFor(s.client(), k)
	})
}

func TestDataWrittenOverALockSurvivesItsHolderAndWaiter(t *testing.T) {
	eachAdministered(t, func(s scene, k administered) {
		for _, data := range []string{"string", "sorted set", "hash with a read mode"} {
			s.name = rig.Name()
			c := s.client()
			h := s.lock(k.New(c, s.name))
			waiter := enqueue(s.ctx, s, k.admin(c, s.name), k.Rival(s.client(), s.name))
			elsewhere := rig.Name()
			s.store(elsewhere, usersData[data])
			want := must(s.rdb.Dump(s.ctx, elsewhere).Result())
			must(s.rdb.Rename(s.ctx, elsewhere, s.name).Result())

			rig.Is(s, h.Unlock(), keyhold.ErrLost)
			refused(s, waiter, keyhold.ErrWrongKind)
			equal(s, data, must(s.rdb.Dump(s.ctx, s.name).Result()), want)
			equal(s, "its expiry", timeLeft(s.rdb, s.name), -1)
		}
	})
}
