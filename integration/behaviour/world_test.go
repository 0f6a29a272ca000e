package behaviour

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
)

const (
	// ttl is the lease of tests that wait for renewals or for expiry. All others
	// keep the default, which outlasts rig.Patience.
	ttl = 2 * time.Second
	// slack is what a busy machine may add to a promised time.
	slack = 1500 * time.Millisecond
	// poll is how often a waiter asks, in case it missed a message.
	poll = time.Second
)

var shortTTL = keyhold.WithTTL(ttl)

// A world is one test's view of one setting: a fresh name, and the means to look
// at what Redis has under it.
type world struct {
	*testing.T
	setting
	nodes []*node
	name  string
	ctx   context.Context
	// bystander has no proxy and the default options.
	bystander *process
}

func newWorld(t *testing.T, s setting) *world {
	w := &world{T: t, setting: s, nodes: nodesOf(t, s.topology), name: rig.Name(), ctx: t.Context()}
	w.admit()
	if s.kind.Name != "redlock" {
		w.nodes = w.nodes[:1]
	}
	var direct []redis.UniversalClient
	for _, n := range w.nodes {
		direct = append(direct, n.rdb)
	}
	w.bystander = w.processOn(direct)
	return w
}

// until is rig.Eventually with growing pauses, since many tests poll at once.
func (w *world) until(what string, condition func() bool) {
	w.Helper()
	var pause time.Duration
	rig.Eventually(w, what, func() bool {
		time.Sleep(pause)
		pause = min(2*pause+time.Millisecond, 100*time.Millisecond)
		return condition()
	})
}

func (w *world) is(err, want error) {
	w.Helper()
	rig.Is(w, err, want)
}

// within fails the test if more than bound has passed since start.
func (w *world) within(bound time.Duration, start time.Time, what string) {
	w.Helper()
	if took := time.Since(start); took > bound {
		w.Fatalf("%s took %v, want at most %v", what, took, bound)
	}
}

func (w *world) lock(l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	w.Helper()
	return rig.Lock(w.ctx, w, l, opts...)
}

func (w *world) unlock(holds ...*keyhold.Hold) {
	w.Helper()
	for _, h := range holds {
		w.is(h.Unlock(), nil)
	}
}

// refused checks that TryLock fails with want, and returns the error.
func (w *world) refused(ctx context.Context, l keyhold.Locker, want error, opts ...keyhold.Option) error {
	w.Helper()
	h, err := l.TryLock(ctx, opts...)
	if h != nil {
		w.Fatalf("got the lock, want %v", want)
	}
	w.is(err, want)
	return err
}

// lost waits for h to end by itself.
func (w *world) lost(h *keyhold.Hold) {
	w.Helper()
	rig.Receive(w, "the loss signal", h.Done())
	w.is(h.Err(), keyhold.ErrLost)
}

// outlasts checks that h is still held, here and in Redis, after d.
func (w *world) outlasts(h *keyhold.Hold, d time.Duration) {
	w.Helper()
	select {
	case <-h.Done():
	case <-time.After(d):
	}
	w.is(h.Err(), nil)
	w.taken()
}

// taken checks that a rival cannot have the lock now.
func (w *world) taken() {
	w.Helper()
	_ = w.refused(w.ctx, w.bystander.rival, keyhold.ErrBusy)
}

// eachCopy visits the lock's key on each of its servers, and for each of its members.
func (w *world) eachCopy(visit func(rdb redis.UniversalClient, key string)) {
	for _, n := range w.nodes {
		for _, m := range w.members {
			visit(n.rdb, w.name+m.suffix)
		}
	}
}

func (w *world) copies() int { return len(w.nodes) * len(w.members) }

func (w *world) stored() (copies int) {
	w.eachCopy(func(rdb redis.UniversalClient, key string) {
		n, err := rdb.Exists(w.ctx, key).Result()
		w.is(err, nil)
		copies += int(n)
	})
	return copies
}

// freed waits until no server has the lock.
func (w *world) freed() {
	w.Helper()
	w.until("the lock's keys are gone", func() bool { return w.stored() == 0 })
}

// settled waits until every server has the lock, and not only a majority.
func (w *world) settled() {
	w.Helper()
	w.until("every server has the lock", func() bool { return w.stored() == w.copies() })
}

// wipe deletes the lock behind its holder's back.
func (w *world) wipe() {
	w.settled()
	w.eachCopy(func(rdb redis.UniversalClient, key string) { w.is(rdb.Del(w.ctx, key).Err(), nil) })
}

// left is the longest that any server will keep the lock.
func (w *world) left() (longest time.Duration) {
	w.eachCopy(func(rdb redis.UniversalClient, key string) {
		d, err := rdb.PTTL(w.ctx, key).Result()
		w.is(err, nil)
		longest = max(longest, d)
	})
	return longest
}

// keys returns the time left of every key that mentions the name: -1 if it has no expiry.
func (w *world) keys() map[string]time.Duration {
	found := map[string]time.Duration{}
	for _, s := range primariesOf(w.nodes) {
		names, err := s.Admin().Keys(w.ctx, "*"+w.name+"*").Result()
		w.is(err, nil)
		pipe := s.Admin().Pipeline()
		expiries := make([]*redis.DurationCmd, len(names))
		for i, key := range names {
			expiries[i] = pipe.PTTL(w.ctx, key)
		}
		_, err = pipe.Exec(w.ctx)
		w.is(err, nil)
		for i, key := range names {
			if left := expiries[i].Val(); left != -2 {
				found[key] = left
			}
		}
	}
	return found
}

// state inspects the first member on the first server, which is where waiters queue.
func (w *world) state() keyhold.State {
	w.Helper()
	state, err := w.members[0].admin(w.bystander.clients[0], w.name).Inspect(w.ctx)
	w.is(err, nil)
	return state
}

func (w *world) queued(n int) {
	w.Helper()
	w.until("the queue has the expected length", func() bool { return len(w.state().Waiters) == n })
}

// standing checks that Redis has exactly these holders, and that many waiters.
func (w *world) standing(waiters int, holds ...*keyhold.Hold) {
	w.Helper()
	state := w.state()
	var got, want []string
	for _, holder := range state.Holders {
		got = append(got, holder.Owner)
	}
	for _, h := range holds {
		w.is(h.Err(), nil)
		for _, part := range partsOf(h) {
			if part.Name() == w.name {
				want = append(want, part.Owner())
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) || len(state.Waiters) != waiters {
		w.Fatalf("got holders %v and %d waiters, want %v and %d", got, len(state.Waiters), want, waiters)
	}
}

// counted checks that a majority of the servers has n as the count of h, now.
func (w *world) counted(h *keyhold.Hold, n int) {
	w.Helper()
	for _, part := range partsOf(h) {
		var counts []int
		for _, at := range w.nodes {
			count, err := at.rdb.HGet(w.ctx, part.Name(), part.Owner()).Int()
			if !errors.Is(err, redis.Nil) {
				w.is(err, nil)
			}
			counts = append(counts, count)
		}
		if right := slices.DeleteFunc(slices.Clone(counts), func(c int) bool { return c != n }); 2*len(right) <= len(counts) {
			w.Fatalf("the count of %s is %v, want %d", part.Name(), counts, n)
		}
	}
}

// partsOf returns the holds that have a fence and an owner.
func partsOf(h *keyhold.Hold) []*keyhold.Hold {
	if parts := h.Parts(); parts != nil {
		return parts
	}
	return []*keyhold.Hold{h}
}

func fencesOf(h *keyhold.Hold) (fences []int64) {
	for _, part := range partsOf(h) {
		fences = append(fences, part.Fence())
	}
	return fences
}

// rose checks that each fence of h is above its earlier one, and returns them.
func (w *world) rose(earlier []int64, h *keyhold.Hold) []int64 {
	w.Helper()
	fences := fencesOf(h)
	for i, fence := range fences {
		if fence <= 0 || fence >= 1<<53 || earlier != nil && fence <= earlier[i] {
			w.Errorf("fences went from %v to %v", earlier, fences)
		}
	}
	return fences
}
