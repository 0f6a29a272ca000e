package behaviour

import (
	"maps"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
)

const someOwner = "0a1b2c3d-0000-4000-8000-000000000000:17"

// userData is what an application may have at a lock's name.
type userData struct {
	command string
	args    []any
	expires bool
}

// plant stores data at each copy of the lock, and returns a check that it is intact.
func (w *world) plant(data userData) (intact func()) {
	dump := func() (dumps string) {
		w.eachCopy(func(rdb redis.UniversalClient, key string) { dumps += rdb.Dump(w.ctx, key).Val() })
		return dumps
	}
	w.eachCopy(func(rdb redis.UniversalClient, key string) {
		_, err := rdb.TxPipelined(w.ctx, func(tx redis.Pipeliner) error {
			tx.Del(w.ctx, key)
			tx.Do(w.ctx, append([]any{data.command, key}, data.args...)...)
			if data.expires {
				tx.Expire(w.ctx, key, time.Hour)
			}
			return nil
		})
		w.is(err, nil)
	})
	before := dump()
	return func() {
		w.Helper()
		if left := w.left(); before == "" || dump() != before || data.expires != (left > 50*time.Minute) || !data.expires && left > 0 {
			w.Errorf("%+v was changed, and has %v left", data, left)
		}
	}
}

func TestOtherDataAtTheNameIsRefusedAndLeftAlone(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		for _, data := range []userData{
			{"set", []any{"precious"}, false},
			{"set", []any{"precious"}, true},
			{"rpush", []any{"a", "b"}, true},
			{"zadd", []any{1, "alice"}, true},
			{"hset", []any{"name", "alice"}, true},
			{"hset", []any{"mode", "read", "name", "alice"}, true},
			{"hset", []any{someOwner, 1, "name", "alice"}, true},
			{"hset", []any{someOwner, 1}, false},
		} {
			w.Logf("with %+v", data)
			intact := w.plant(data)
			_ = w.refused(w.ctx, p.mu, keyhold.ErrWrongKind)
			_ = w.refused(w.ctx, p.mu, keyhold.ErrWrongKind, keyhold.Wait(time.Minute))
			_, err := w.members[0].admin(p.clients[0], w.name).ForceUnlock(w.ctx)
			w.is(err, keyhold.ErrWrongKind)
			intact()
		}
	})
}

func TestDataThatReplacesAHeldLockIsLeftAlone(t *testing.T) {
	variants(t, all, map[string]userData{
		"string":     {"set", []any{"precious"}, false},
		"hash":       {"hset", []any{"name", "alice"}, false},
		"sorted set": {"zadd", []any{1, "alice"}, true},
	}, func(w *world, data userData) {
		p := w.process(shortTTL)
		h := w.lock(p.mu)
		w.settled()
		intact := w.plant(data)
		w.lost(h)
		w.is(h.Unlock(), keyhold.ErrLost)
		p.close()
		intact()
	})
}

func TestReleaseRemovesOnlyItsOwnFields(t *testing.T) {
	everywhere(t, reentrant, func(w *world) { // the kinds that re-enter are those stored as hashes
		p := w.process()
		h := w.lock(p.mu)
		w.settled()
		w.eachCopy(func(rdb redis.UniversalClient, key string) { w.is(rdb.HSet(w.ctx, key, "name", "alice").Err(), nil) })
		w.unlock(h)
		p.close()
		w.eachCopy(func(rdb redis.UniversalClient, key string) {
			fields := rdb.HGetAll(w.ctx, key).Val()
			if delete(fields, "mode"); !maps.Equal(fields, map[string]string{"name": "alice"}) {
				w.Errorf("%s has %v", key, fields)
			}
		})
	})
}
