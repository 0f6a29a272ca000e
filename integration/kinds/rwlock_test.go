package kinds

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rwlock"
)

func (s scene) rw(opts ...keyhold.ClientOption) *rwlock.Mutex {
	return rwlock.New(s.client(opts...), s.name)
}

func (s scene) marker(h *keyhold.Hold, i int) string {
	return fmt.Sprintf("{%s}:%s:rwlock_timeout:%d", s.name, h.Owner(), i)
}

func (s scene) hashIs(want map[string]string) {
	s.Helper()
	if got := must(s.rdb.HGetAll(s.ctx, s.name).Result()); !maps.Equal(got, want) {
		s.Fatalf("got hash %v, want %v", got, want)
	}
}

func (s scene) markersAre(want ...string) {
	s.Helper()
	got := must(s.rdb.Keys(s.ctx, "{"+s.name+"}:*").Result())
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		s.Fatalf("got markers %v, want %v", got, want)
	}
}

func TestAWaitingWriterKeepsNewReadersOut(t *testing.T) {
	s := newScene(t)
	m, other := s.rw(), s.rw()
	first, second := try(t, m.Read()), try(t, other.Read())
	writer := enqueue(s.ctx, t, m, other.Write())
	tryFails(t, m.Read(), keyhold.ErrBusy)
	late := enqueue(s.ctx, t, m, m.Read())
	unlock(t, first)
	standing(t, m, 2, second)
	unlock(t, second)
	w := granted(t, writer)
	standing(t, m, 1, w)
	unlock(t, w)
	unlock(t, granted(t, late))
}

func TestAStreamOfReadersDoesNotStarveAWriter(t *testing.T) {
	s := newScene(t)
	stream, stop := context.WithTimeout(s.ctx, 3*rig.Patience)
	defer stop()
	var inside, reads atomic.Int32
	var readers errgroup.Group
	for range 4 {
		read := s.rw().Read()
		readers.Go(func() error {
			for stream.Err() == nil {
				err := read.Do(s.ctx, func(context.Context) error {
					inside.Add(1)
					time.Sleep(30 * time.Millisecond) // so that the reads overlap
					inside.Add(-1)
					reads.Add(1)
					return nil
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	write := s.rw().Write()
	for range 5 {
		before := reads.Load()
		rig.Eventually(t, "the readers are at work", func() bool { return reads.Load() > before+4 })
		h := s.lock(write)
		equal(t, "readers beside the writer", inside.Load(), 0)
		unlock(t, h)
	}
	stop()
	rig.Is(t, readers.Wait(), nil)
}

func TestReadersAtTheHeadEnterTogetherAndNoFurther(t *testing.T) {
	s := newScene(t)
	a, b := s.rw(), s.rw()
	holder := s.lock(a.Write())
	var queue []<-chan rig.Outcome
	for _, l := range []keyhold.Locker{a.Read(), b.Read(), a.Read(), b.Write(), a.Read()} {
		queue = append(queue, enqueue(s.ctx, t, a, l))
	}
	unlock(t, holder)
	equal(t, "readers let in by the release itself", len(inspect(t, a).Holders), 3)
	readers := []*keyhold.Hold{granted(t, queue[0]), granted(t, queue[1]), granted(t, queue[2])}
	standing(t, a, 2, readers...)
	unlock(t, readers...)
	w := granted(t, queue[3])
	standing(t, a, 1, w)
	unlock(t, w)
	unlock(t, granted(t, queue[4]))
}

func TestACrowdOfReadersEntersTogether(t *testing.T) {
	const crowd = 600 // more than one script lets in
	s := newScene(t)
	m := s.rw()
	holder := s.lock(s.rw().Write())
	queue := make([]<-chan rig.Outcome, crowd)
	for i := range queue {
		queue[i] = rig.Go(s.ctx, m.Read())
	}
	rig.Eventually(t, "all wait", func() bool { return len(inspect(t, m).Waiters) == crowd })
	unlock(t, holder)
	var readers []*keyhold.Hold
	for _, outcome := range queue {
		readers = append(readers, granted(t, outcome))
	}
	standing(t, m, 0, readers...)
	unlock(t, readers...)
	equal(t, "the lock exists", exists(s.rdb, s.name), false)
	s.markersAre()
}

func TestAWriterThatGivesUpLetsTheReadersBehindItIn(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	first := s.lock(m.Read())
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	writer, second := enqueue(ctx, t, m, s.rw().Write()), enqueue(s.ctx, t, m, m.Read())
	cancel()
	refused(t, writer, context.Canceled)
	standing(t, m, 0, first, granted(t, second))
}

func TestALiveReaderDoesNotRenewADeadOne(t *testing.T) {
	s := newScene(t)
	c, crash := s.mortal(short)
	dead := s.lock(rwlock.New(c, s.name).Read())
	m := s.rw()
	live := s.lock(m.Read(), keyhold.Lease(time.Hour))
	writer := enqueue(s.ctx, t, m, m.Write())
	crash()
	lost(t, dead)
	rig.Eventually(t, "the dead reader's share ends", func() bool { return !exists(s.rdb, s.marker(dead, 1)) })
	standing(t, m, 1, live)
	unlock(t, live)
	standing(t, m, 0, granted(t, writer))
}

func TestAShortReadDoesNotShortenALongOne(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	long := s.lock(m.Read(), keyhold.Lease(time.Hour))
	brief := s.lock(m.Read(), keyhold.Lease(time.Second))
	unlock(t, s.lock(s.rw(short).Read()))
	lost(t, brief)
	rig.Eventually(t, "one reader is left", func() bool { return len(inspect(t, m).Holders) == 1 })
	standing(t, m, 0, long)
	if left := timeLeft(s.rdb, s.name); left < 50*time.Minute {
		t.Fatalf("the lock has %v left of the long reader's hour", left)
	}
}

func TestALongReadLeavesNoLongExpiryBehind(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	long := s.lock(m.Read(), keyhold.Lease(time.Hour))
	s.lock(m.Read(), keyhold.Lease(time.Minute))
	unlock(t, long)
	if left := timeLeft(s.rdb, s.name); left < 30*time.Second || left > time.Minute+time.Second {
		t.Fatalf("the lock has %v left, and its one reader a minute", left)
	}
}

func TestAReadInsideOnesOwnHoldDoesNotQueue(t *testing.T) {
	t.Parallel()
	for name, side := range map[string]func(*rwlock.Mutex) keyhold.Locker{"read": (*rwlock.Mutex).Read, "write": (*rwlock.Mutex).Write} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			m := s.rw()
			outer := s.lock(side(m))
			writer := enqueue(s.ctx, t, m, s.rw().Write())
			inner, err := m.Read().TryLock(outer.Context())
			rig.Is(t, err, nil)
			equal(t, "fence", inner.Fence(), outer.Fence())
			unlock(t, inner)
			standing(t, m, 1, outer)
			unlock(t, outer)
			unlock(t, granted(t, writer))
		})
	}
}

func TestAReadThatOutlivesItsWriteStillKeepsWritersOut(t *testing.T) {
	s := newScene(t)
	m, other := s.rw(short), s.rw()
	write := s.lock(m.Write())
	read := rig.Lock(write.Context(), t, m.Read())
	tryFails(t, other.Read(), keyhold.ErrBusy)
	unlock(t, write)
	unlock(t, try(t, other.Read()))
	outlives(t, read, shortTTL+time.Second)
	tryFails(t, other.Write(), keyhold.ErrBusy)
	unlock(t, read)
	unlock(t, try(t, other.Write()))
}

func TestDowngradeDoesNotLetTheWriterAtTheHeadIn(t *testing.T) {
	s := newScene(t)
	c, proxy := rig.Proxied(t, s.server)
	m := rwlock.New(c, s.name)
	write := s.lock(m.Write())
	writer := enqueue(s.ctx, t, m, s.rw().Write())
	enqueue(s.ctx, t, m, s.rw().Read())
	lostReply := proxy.Once(faultproxy.Script("count "), faultproxy.CutBeforeReply())
	read, err := m.Downgrade(write)
	rig.Is(t, err, nil)
	equal(t, "replies lost", lostReply.Fired(), 1)
	standing(t, m, 2, read)
	unlock(t, read)
	standing(t, m, 1, granted(t, writer))
}

func TestDowngradeKeepsAFixedLease(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	write := s.lock(m.Write(), keyhold.Lease(shortTTL))
	end := write.ValidUntil()
	read, err := m.Downgrade(write)
	rig.Is(t, err, nil)
	if longer := read.ValidUntil().Sub(end); longer > 100*time.Millisecond {
		t.Fatalf("the read lasts %v longer than the write would have", longer)
	}
	lost(t, read)
	unlock(t, s.lock(m.Write()))
}

func TestDowngradeRefusesAnythingButAnOutermostWrite(t *testing.T) {
	s := newScene(t)
	c := s.client()
	m, elsewhere := rwlock.New(c, s.name), rwlock.New(c, rig.Name())
	downgrade := func(m *rwlock.Mutex, h *keyhold.Hold, want error) {
		t.Helper()
		_, err := m.Downgrade(h)
		rig.Is(t, err, want)
	}
	write := s.lock(m.Write())
	nested := rig.Lock(write.Context(), t, m.Write())
	downgrade(m, nested, keyhold.ErrInvalid)
	downgrade(m, write, keyhold.ErrInvalid)
	unlock(t, nested)
	downgrade(elsewhere, write, keyhold.ErrInvalid)
	downgrade(elsewhere, s.lock(elsewhere.Read()), keyhold.ErrInvalid)
	downgrade(s.rw(), write, keyhold.ErrInvalid)
	downgrade(m, nil, keyhold.ErrReleased)
	standing(t, m, 0, write)

	must(s.rdb.Del(s.ctx, s.name).Result())
	downgrade(m, write, keyhold.ErrLost)
	equal(t, "the lock exists", exists(s.rdb, s.name), false)
}

func TestAnUpgradeFailsAtOnceAndKeepsTheRead(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	downgraded, err := m.Downgrade(s.lock(m.Write()))
	rig.Is(t, err, nil)
	plain := s.lock(m.Read())
	for _, read := range []*keyhold.Hold{plain, downgraded} {
		refused(t, rig.Go(read.Context(), m.Write()), rwlock.ErrUpgrade)
	}
	standing(t, m, 0, plain, downgraded)
}

func TestTheHashAndMarkersFollowEveryHold(t *testing.T) {
	s := newScene(t)
	m := s.rw()
	a, b := s.lock(m.Read()), s.lock(m.Read())
	nested := rig.Lock(a.Context(), t, m.Read())
	s.hashIs(map[string]string{"mode": "read", a.Owner(): "2", b.Owner(): "1"})
	s.markersAre(s.marker(a, 1), s.marker(a, 2), s.marker(b, 1))
	unlock(t, nested, b)
	s.hashIs(map[string]string{"mode": "read", a.Owner(): "1"})
	s.markersAre(s.marker(a, 1))
	unlock(t, a)

	write := s.lock(m.Write())
	equal(t, "a writer's field ends in :write", strings.HasSuffix(write.Owner(), ":write"), true)
	s.hashIs(map[string]string{"mode": "write", write.Owner(): "1"})
	s.markersAre()
	again := rig.Lock(write.Context(), t, m.Write())
	read := rig.Lock(again.Context(), t, m.Read())
	s.hashIs(map[string]string{"mode": "write", write.Owner(): "2", read.Owner(): "1"})
	s.markersAre(s.marker(read, 1))
	unlock(t, read, again, write)
	equal(t, "keys left", len(must(s.rdb.Keys(s.ctx, "*"+s.name+"*").Result())), 0)
}

func TestEveryMarkerIsRenewed(t *testing.T) {
	s := newScene(t)
	m := s.rw(short)
	holder := s.lock(m.Write())
	queued := enqueue(s.ctx, t, m, m.Read())
	unlock(t, holder)
	read := granted(t, queued)
	outlives(t, rig.Lock(read.Context(), t, m.Read()), 2*shortTTL)
	s.markersAre(s.marker(read, 1), s.marker(read, 2))
}
