package kinds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// abc returns three locks in the order of their keys.
func (s scene) abc(c *keyhold.Client) (_, _, _ *rlock.Mutex) {
	return rlock.New(c, s.name+":a"), rlock.New(c, s.name+":b"), rlock.New(c, s.name+":c")
}

func held(t testing.TB, l inspector) bool { return len(inspect(t, l).Holders) > 0 }

func awaitFree(t testing.TB, locks ...inspector) {
	t.Helper()
	rig.Eventually(t, "the members are free", func() bool {
		return !slices.ContainsFunc(locks, func(l inspector) bool { return held(t, l) })
	})
}

// contend has a goroutine for each of locks take it rounds times. They must
// exclude each other, and their fences must not fall.
func contend(t *testing.T, rounds int, locks ...keyhold.Locker) {
	t.Helper()
	var inside atomic.Int32
	var fence atomic.Int64
	var contenders errgroup.Group
	for _, l := range locks {
		contenders.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = l.Do(t.Context(), func(ctx context.Context) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						return errors.New("two are inside")
					}
					if own := l.Held(ctx).Fence(); fence.Swap(own) >= own && own != 0 {
						return fmt.Errorf("fence %d is no higher than the last", own)
					}
					time.Sleep(100 * time.Microsecond)
					return nil
				}, keyhold.Wait(rig.Patience))
			}
			return err
		})
	}
	rig.Is(t, contenders.Wait(), nil)
}

func TestOppositeOrdersDoNotDeadlock(t *testing.T) {
	s := newScene(t)
	a1, b1, _ := s.abc(s.client())
	a2, b2, _ := s.abc(s.client())
	contend(t, 500, multilock.New(a1, b1), multilock.New(b2, a2), multilock.New(a2, a2))
}

func TestOneNameOnTwoServersDoesNotDeadlock(t *testing.T) {
	s := newScene(t)
	second := testenv.NewServer(t)
	var locks []keyhold.Locker
	// Such members are ordered by client ID, so find processes that disagree.
	for len(locks) < 4 {
		here, there := s.client(), rig.Client(t, second)
		if here.ID() < there.ID() == (len(locks)%2 == 0) {
			locks = append(locks, multilock.New(fairlock.New(here, s.name), fairlock.New(there, s.name)))
		}
	}
	contend(t, 20, locks...)
}

func TestMembersThatNameOneLockAreMerged(t *testing.T) {
	s := newScene(t)
	c := s.client()
	mu, rw, sem := rlock.New(c, s.name), rwlock.New(c, s.name+":rw"), semaphore.New(c, s.name+":sem", 5)
	h := try(t, multilock.New(sem.Weight(2), rw.Read(), mu, multilock.New(rlock.New(c, s.name), rw.Write()), sem))
	parts := h.Parts()
	equal(t, "parts", len(parts), 6)
	for i, j := range map[int]int{0: 5, 1: 4, 2: 3} {
		equal(t, "the shared part", parts[i], parts[j])
	}
	standing(t, sem, 0, parts[0])
	standing(t, rw, 0, parts[1])
	standing(t, mu, 0, parts[2])
	equal(t, "weight", inspect(t, sem).Holders[0].Weight, 3)
	equal(t, "mode", inspect(t, rw).Holders[0].Mode, "write")
	equal(t, "count", inspect(t, mu).Holders[0].Count, 1)
	unlock(t, h)
	awaitFree(t, mu, rw, sem)
}

func TestMembersThatCanNeverBeHeldTogetherFailAtOnce(t *testing.T) {
	t.Parallel()
	type members = []keyhold.Locker
	for name, c := range map[string]struct {
		build func(c, other *keyhold.Client, name string) members
		want  error
	}{
		"weights above the permits": {func(c, _ *keyhold.Client, name string) members {
			return members{semaphore.New(c, name, 3).Weight(2), semaphore.New(c, name, 3).Weight(2)}
		}, keyhold.ErrInvalid},
		"rlock and fairlock": {func(c, _ *keyhold.Client, name string) members {
			return members{rlock.New(c, name), fairlock.New(c, name)}
		}, keyhold.ErrInvalid},
		"two clients of one server": {func(c, other *keyhold.Client, name string) members {
			return members{rwlock.New(c, name).Write(), rwlock.New(other, name).Read()}
		}, keyhold.ErrInvalid},
		"rlock and rwlock": {func(c, _ *keyhold.Client, name string) members {
			return members{rlock.New(c, name), rwlock.New(c, name).Write()}
		}, keyhold.ErrWrongKind},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			refused(t, rig.Go(s.ctx, multilock.New(c.build(s.client(), s.client(), s.name)...)), c.want)
			rig.Eventually(t, "nothing is held", func() bool { return !exists(s.rdb, s.name) })
		})
	}
}

func TestAnyMixOfKindsSlotsAndServersIsOneLock(t *testing.T) {
	s := newScene(t)
	cluster := testenv.Shared(t, testenv.ClusterTopology)
	tags := []string{"a", "{a}", "x{a}y", "{}", "}a{", "{{a}}", "a{", "{b}", "{c}"}
	build := func() (members []keyhold.Locker) {
		sharded, single := rig.Client(t, cluster), s.client()
		for i, tag := range tags {
			members = append(members, rig.Kinds[i%5].New(sharded, tag+s.name))
		}
		return append(members, rlock.New(single, s.name), redlock.New([]*keyhold.Client{single}, s.name+":red"))
	}
	mine, theirs := build(), build()
	h := try(t, multilock.New(mine...))
	equal(t, "the whole's fence", h.Fence(), 0)
	shards := map[*testenv.Server]bool{}
	for i, tag := range tags {
		part := h.Parts()[i]
		equal(t, "name", part.Name(), tag+s.name)
		equal(t, "it has a fence", part.Fence() > 0, true)
		tryFails(t, rig.Kinds[i%5].Rival(rig.Client(t, cluster), part.Name()), keyhold.ErrBusy)
		shards[must(cluster.PrimaryFor(s.ctx, part.Name()))] = true
	}
	equal(t, "shards", len(shards), 3)
	tryFails(t, theirs[len(tags)], keyhold.ErrBusy)
	tryFails(t, theirs[len(tags)+1], keyhold.ErrBusy)
	unlock(t, h)

	slices.Reverse(theirs)
	contend(t, 15, multilock.New(mine...), multilock.New(theirs...))
}

func TestAMultiLockNeverWaitsWhileHoldingALaterMember(t *testing.T) {
	s := newScene(t)
	a, b, c := s.abc(s.client())
	_, theirB, theirC := s.abc(s.client())
	blocker := s.lock(theirB)
	whole := enqueue(s.ctx, t, b, multilock.New(c, b, a))
	unlock(t, s.lock(theirC), blocker)
	h := granted(t, whole)
	for i, member := range []inspector{c, b, a} {
		standing(t, member, 0, h.Parts()[i])
	}
}

func TestAMultiLockThatFailsKeepsNoMember(t *testing.T) {
	s := newScene(t)
	a, b, c := s.abc(s.client())
	_, _, theirs := s.abc(s.client())
	blocker := s.lock(theirs)
	m := multilock.New(a, b, c)

	_, err := m.TryLock(s.ctx)
	rig.Is(t, err, keyhold.ErrBusy)
	e, _ := errors.AsType[*keyhold.Error](err)
	equal(t, "the busy member", e.Name, blocker.Name())
	equal(t, "its holder", e.Holder, blocker.Owner())
	awaitFree(t, a, b)

	refused(t, rig.Go(s.ctx, m, keyhold.Wait(100*time.Millisecond)), keyhold.ErrBusy)
	awaitFree(t, a, b)

	rig.Eventually(t, "the queue is empty", func() bool { return len(inspect(t, c).Waiters) == 0 })
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	cancelled := enqueue(ctx, t, c, m)
	cancel()
	refused(t, cancelled, context.Canceled)
	awaitFree(t, a, b)
	unlock(t, blocker)
	awaitFree(t, c)
}

func TestAMemberWhoseServerIsDownFailsTheWhole(t *testing.T) {
	s := newScene(t)
	a, _, c := s.abc(s.client())
	down, crash := s.mortal(short)
	_, b, _ := s.abc(down)
	unlock(t, try(t, b))
	crash()
	tryFails(t, multilock.New(a, b, c), keyhold.ErrUnavailable)
	refused(t, rig.Go(s.ctx, multilock.New(a, b, c)), keyhold.ErrUnavailable)
	awaitFree(t, a, c)
}

func TestLosingOneMemberLosesTheWhole(t *testing.T) {
	s := newScene(t)
	a, _, c := s.abc(s.client())
	_, b, _ := s.abc(s.client(short))
	h := s.lock(multilock.New(a, b, c))
	must(s.rdb.Del(s.ctx, h.Parts()[1].Name()).Result())
	lost(t, h)
	rig.Is(t, context.Cause(h.Context()), keyhold.ErrLost)
	for _, part := range h.Parts() {
		lost(t, part)
	}
	equal(t, "the others stay taken while the work unwinds", held(t, a) && held(t, c), true)
	rig.Is(t, h.Unlock(), keyhold.ErrLost)
	awaitFree(t, a, c)
}

func TestUnlockReportsAMemberThatWasGone(t *testing.T) {
	s := newScene(t)
	a, b, c := s.abc(s.client())
	h := s.lock(multilock.New(a, b, c))
	must(s.rdb.Del(s.ctx, h.Parts()[1].Name()).Result())
	rig.Is(t, h.Unlock(), keyhold.ErrLost)
	standing(t, a, 0)
	standing(t, c, 0)
}

func TestUnlockingAPartLosesTheWhole(t *testing.T) {
	s := newScene(t)
	a, b, _ := s.abc(s.client())
	h := s.lock(multilock.New(a, b))
	unlock(t, h.Parts()[0])
	rig.Is(t, h.Err(), keyhold.ErrLost)
	rig.Is(t, h.Unlock(), keyhold.ErrLost)
	awaitFree(t, a, b)
}

func TestMembersAreLetGoWhileOneIsStuckAndLeaseStartsWithTheLast(t *testing.T) {
	s := newScene(t)
	a, b, _ := s.abc(s.client())
	_, theirs, _ := s.abc(s.client())
	blocker := s.lock(theirs)
	whole := enqueue(s.ctx, t, b, multilock.New(a, b), keyhold.Lease(shortTTL))
	awaitFree(t, a)
	outlives(t, blocker, shortTTL+time.Second)

	freed := time.Now()
	unlock(t, blocker)
	h := granted(t, whole)
	standing(t, a, 0, h.Parts()[0])
	if lasts := h.ValidUntil().Sub(freed); lasts < shortTTL*95/100 {
		t.Fatalf("a lease of %v lasts %v from when the last member was free", shortTTL, lasts)
	}
	lost(t, h)
	awaitFree(t, a, b)
}

func TestALeaseAboveTheTTLReachesEveryMember(t *testing.T) {
	s := newScene(t)
	a, b, _ := s.abc(s.client(short))
	h := s.lock(multilock.New(a, b), keyhold.Lease(time.Hour))
	for _, part := range h.Parts() {
		if left := timeLeft(s.rdb, part.Name()); left < 50*time.Minute {
			t.Fatalf("%s has %v left of an hour", part.Name(), left)
		}
	}
}

func TestAMemberThatWasLetGoIsWaitedForAgain(t *testing.T) {
	s := newScene(t)
	a, b, _ := s.abc(s.client())
	theirA, theirB, _ := s.abc(s.client())
	blocker := s.lock(theirB)
	whole := enqueue(s.ctx, t, b, multilock.New(a, b))
	thief := s.lock(theirA)
	unlock(t, blocker)
	rig.Eventually(t, "it waits for the first member", func() bool { return len(inspect(t, a).Waiters) == 1 })
	unlock(t, thief)
	h := granted(t, whole)
	standing(t, a, 0, h.Parts()[0])
	standing(t, b, 0, h.Parts()[1])
}

func TestAMultiLockAndItsMembersReenterEachOther(t *testing.T) {
	s := newScene(t)
	client := s.client()
	a, b, c := s.abc(client)
	count := func(l inspector) int { return inspect(t, l).Holders[0].Count }

	single := s.lock(a)
	whole, err := multilock.New(b, a).TryLock(single.Context())
	rig.Is(t, err, nil)
	equal(t, "the re-entered member's fence", whole.Parts()[1].Fence(), single.Fence())
	equal(t, "Held", b.Held(whole.Context()), whole.Parts()[0])
	member, err := b.TryLock(whole.Context())
	rig.Is(t, err, nil)
	wider, err := multilock.New(a, b, c).TryLock(member.Context())
	rig.Is(t, err, nil)
	equal(t, "counts", [3]int{count(a), count(b), count(c)}, [3]int{3, 3, 1})

	unlock(t, wider, member, whole)
	equal(t, "count", count(a), 1)
	standing(t, b, 0)
	standing(t, c, 0)

	rw := rwlock.New(client, s.name)
	read := rig.Lock(single.Context(), t, rw.Read())
	refused(t, rig.Go(read.Context(), multilock.New(b, rw.Write())), rwlock.ErrUpgrade)
	awaitFree(t, b)
}

// It has the machine to itself, since it would slow the others' renewals.
func TestTenThousandNamesAreTakenInBulk(t *testing.T) {
	const names = 10_000
	server, ctx := testenv.NewServer(t), t.Context()
	c, proxy := rig.Proxied(t, server)
	members := make([]keyhold.Locker, names)
	for i := range members {
		members[i] = rlock.New(c, fmt.Sprint("row:", i))
	}
	taken := func() int { return len(must(server.Admin().Keys(ctx, "row:*").Result())) }
	unlock(t, try(t, members[0]))

	scripts := proxy.Count(faultproxy.Script())
	h := try(t, multilock.New(members...))
	equal(t, "names taken", taken(), names)
	unlock(t, h)
	equal(t, "names taken", taken(), 0)
	if n := scripts.Fired(); n > names/5 {
		t.Fatalf("%d scripts ran", n)
	}

	rival := rlock.New(rig.Client(t, server), "row:5000")
	blocker := try(t, rival)
	whole := enqueue(ctx, t, rival, multilock.New(members...))
	unlock(t, blocker)
	h = granted(t, whole)
	equal(t, "names taken", taken(), names)
	unlock(t, h)
}

func TestTheLimitsOfAMultiLock(t *testing.T) {
	server := testenv.Shared(t, testenv.SingleTopology)
	c := rig.Client(t, server)
	good := rlock.New(c, rig.Name())
	most := slices.Repeat([]keyhold.Locker{good}, 100_000)
	for name, members := range map[string][]keyhold.Locker{
		"none":        nil,
		"too many":    append(most, good),
		"nil":         {good, nil},
		"nil pointer": {good, (*rlock.Mutex)(nil)},
		"bad member":  {good, rlock.New(c, "")},
		"bad nested":  {good, multilock.New()},
	} {
		if _, err := multilock.New(members...).TryLock(t.Context()); !errors.Is(err, keyhold.ErrInvalid) {
			t.Errorf("%s: got error %v", name, err)
		}
	}
	standing(t, good, 0)
	h := try(t, multilock.New(most...))
	equal(t, "parts", len(h.Parts()), len(most))
}
