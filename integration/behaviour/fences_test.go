package behaviour

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/keys"
)

// grant takes and releases l, and returns its fences, which must be above earlier.
func (w *world) grant(l keyhold.Locker, earlier []int64) []int64 {
	w.Helper()
	h := w.lock(l)
	w.unlock(h)
	return w.rose(earlier, h)
}

func TestFencesRiseAcrossClientsAndExpiry(t *testing.T) {
	everywhere(t, all, func(w *world) {
		a, b := w.process(), w.process()
		var fences []int64
		for _, l := range []keyhold.Locker{a.mu, a.mu, b.mu, a.rival, b.mu} {
			fences = w.grant(l, fences)
		}
		fences = w.rose(fences, w.lock(a.mu, keyhold.Lease(ttl)))
		a.close()
		w.grant(b.rival, fences)
	})
}

func TestFencesRiseWhenTheServersClockIsBehindThem(t *testing.T) {
	everywhere(t, all, func(w *world) {
		// The prefix gives the test fence counters of its own.
		space := keys.Space(w.name + ":")
		p := w.process(keyhold.WithPrefix(string(space)))
		ahead := time.Now().Add(time.Hour).UnixMicro()
		var fences []int64
		w.eachCopy(func(rdb redis.UniversalClient, name string) {
			w.is(rdb.Set(w.ctx, space.InSlot(space.Name(name).Slot, "fence"), ahead, time.Hour).Err(), nil)
			fences = append(fences, ahead)
		})
		for range 3 {
			fences = w.grant(p.mu, fences)
		}
	})
}

func TestFencesRiseAcrossDataLoss(t *testing.T) {
	flush := func() { onEveryPrimary(t, func(rdb *redis.Client) error { return rdb.FlushAll(t.Context()).Err() }) }
	alone(t, all, fencesOutliveTheirCounter, flush)
}

func TestFencesRiseAcrossARestart(t *testing.T) {
	servers := primariesOf(nodesOf(t, testenv.SingleTopology))
	alone(t, standalone, fencesOutliveTheirCounter, func() {
		for _, s := range servers {
			if err := s.Restart(t.Context()); err != nil {
				t.Error(err)
			}
		}
	})
}

func fencesOutliveTheirCounter(w *world, loseData func()) {
	p := w.process()
	h := w.lock(p.mu)
	w.settled()
	loseData()
	w.grant(p.rival, fencesOf(h))
}

func TestRedlockFenceCountsOnceAMajorityHasIt(t *testing.T) {
	everywhere(t, func(s setting) bool { return !s.queues && standalone(s) }, func(w *world) {
		space := keys.Space(w.name + ":")
		p := w.process(keyhold.WithPrefix(string(space)))
		counter, key := space.InSlot(space.Name(w.name).Slot, "fence"), space.Name(w.name).Key
		ahead := time.Now().Add(time.Hour).UnixMicro()
		w.is(w.nodes[0].rdb.Set(w.ctx, counter, ahead, time.Hour).Err(), nil)
		// without grants by a majority that lacks one server.
		without := func(n *node, earlier []int64) []int64 {
			const stranger = "00000000-0000-0000-0000-000000000000:1"
			w.until("the server is free", func() bool { return n.rdb.Exists(w.ctx, key).Val() == 0 })
			_, err := n.rdb.TxPipelined(w.ctx, func(tx redis.Pipeliner) error {
				tx.HSet(w.ctx, key, stranger, 1)
				tx.Expire(w.ctx, key, time.Minute)
				return nil
			})
			w.is(err, nil)
			defer n.rdb.Del(w.ctx, key)
			return w.grant(p.mu, earlier)
		}
		without(w.nodes[0], without(w.nodes[2], []int64{ahead}))
	})
}
