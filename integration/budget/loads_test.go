package budget

import (
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/rwlock"
)

var (
	holder   = owner(1, 0)
	newcomer = owner(2, 0)
)

// A load is one way in which a lock grows large, with what must still work then.
type load struct {
	name string
	play func(*scene)
	// optional says that it takes a command outside the minimal ACL to keep the runs short.
	optional bool
	// dear says that it is slow to play, and that a smaller lock already shows unbounded work.
	dear bool
}

var loads = []load{
	{name: "readers behind a writer", dear: true, play: func(s *scene) { crowdEnters(s.lock(rules.RWLock, "l"), "write", "read") }},
	{name: "permits behind one holder", dear: true, play: func(s *scene) {
		crowdEnters(s.lock(rules.Semaphore, "l"), fmt.Sprint(s.size, "/", s.size), fmt.Sprint("1/", s.size))
	}},
	{name: "readers join and give up", dear: true, play: crowdJoinsAndGivesUp},
	{name: "a full run on one crowd", play: fullRunOnOneCrowd},
	{name: "a full run of releases to crowds", dear: true, play: releasesToCrowds},
	{name: "a full run of releases to dead waiters", dear: true, play: releasesToDeadWaiters},
	{name: "a full run of releases among lapsed readers", dear: true, play: func(s *scene) { releasesAmong(s, rules.RWLock, "read", -1000, s.size/16) }},
	{name: "a full run of releases among lapsed permits", dear: true, play: func(s *scene) { releasesAmong(s, rules.Semaphore, "1/1", -1000, s.size/16) }},
	{name: "a full run of releases among a few readers", play: func(s *scene) { releasesAmong(s, rules.RWLock, "read", long, 16) }},
	{name: "a full run of writers behind Redisson", play: writersBehindRedisson},
	{name: "dead waiters of one client", play: func(s *scene) { deadWaiters(s, owners(3, s.size)) }},
	{name: "dead waiters of many clients", play: func(s *scene) { deadWaiters(s, strangers(s.size)) }},
	{name: "lapsed marks", play: lapsedMarks},
	{name: "lapsed readers", play: func(s *scene) { lapsedHolders(s.lock(rules.RWLock, "l"), "write") }},
	{name: "lapsed permits", play: func(s *scene) { lapsedHolders(s.lock(rules.Semaphore, "l"), fmt.Sprint(s.size, "/", s.size)) }},
	{name: "leases without their hash", play: leasesWithoutHash},
	{name: "a new limit", dear: true, play: newLimit},
	{name: "deeply nested reads", play: nestedReads},
	{name: "inspect waiters", dear: true, play: inspectWaiters},
	{name: "inspect and free readers", dear: true, play: func(s *scene) { inspectAndFree(s.lock(rules.RWLock, "l")) }},
	{name: "inspect and free permits", play: func(s *scene) { inspectAndFree(s.lock(rules.Semaphore, "l")) }},
	{name: "Redisson's readers", dear: true, play: redissonReaders, optional: true},
	{name: "a hash of other data", play: otherData, optional: true},
	{name: "a latch at zero", play: latchAtZero, optional: true},
}

func crowdEnters(l *lock, exclusive, shared string) {
	crowd := owners(3, l.size)
	l.equal("try", l.do("try", exclusive, holder).status, granted)
	l.wait(shared, long, crowd...)
	l.do("release", exclusive, holder)
	l.sameOwners("grants", l.obey(shared), crowd)
}

func crowdJoinsAndGivesUp(s *scene) {
	l := s.lock(rules.RWLock, "l")
	l.do("try", "write", holder)
	for _, verb := range []string{"join", "release"} {
		s.equal("there is a queue", s.admin.ZCard(s.ctx, l.queue).Val() > int64(s.size), verb == "release")
		for crowd := range slices.Chunk(owners(3, s.size), fullRun) {
			var calls []call
			for _, o := range crowd {
				calls = append(calls, l.call(verb, "read", o))
			}
			s.run(calls...)
		}
	}
	s.equal("the queues that are left", s.admin.Exists(s.ctx, l.queue).Val(), int64(0))
}

func fullRunOnOneCrowd(s *scene) {
	l, crowd := s.lock(rules.RWLock, "l"), owners(3, s.size)
	l.wait("read", long, crowd...)
	var joins []call
	for _, o := range owners(4, fullRun) {
		joins = append(joins, l.call("join", "read", o))
	}
	for _, a := range s.run(joins...) {
		s.equal("a join behind the crowd", a, answer{queued, 0})
	}
	entered := grantsIn(s.messages())
	s.sameOwners("grants", entered, crowd[:max(len(entered), fullRun)])
}

func grantsIn(messages [][]string) (owners []string) {
	for _, words := range messages {
		if words[0] == "grant" {
			owners = append(owners, words[len(words)-1])
		}
	}
	return owners
}

// Each release hands over, however little the ones before it have left of the budget.
func releasesToCrowds(s *scene) {
	locks, crowd := s.locks(rules.RWLock), owners(3, s.size/16)
	s.runOnEach(locks, "try", "write", holder, granted)
	for _, l := range locks {
		l.wait("read", long, crowd...)
	}
	s.runOnEach(locks, "release", "write", holder, granted)
	for _, l := range locks {
		s.equal("the first reader is in", s.admin.HExists(s.ctx, l.key, crowd[0]).Val(), true)
	}
}

// The last lock has only a few, which must not keep it from its live waiter.
func releasesToDeadWaiters(s *scene) {
	locks, dead := s.locks(rules.FairLock), strangers(s.size/16)
	s.runOnEach(locks, "try", "fair", holder, granted)
	for _, l := range locks {
		if l == locks[fullRun-1] {
			dead = dead[:5]
		}
		l.wait("fair", -1000, dead...)
		l.wait("fair", long, newcomer)
	}
	s.runOnEach(locks, "release", "fair", holder, granted)
	s.equal("the live waiter is in", s.admin.HExists(s.ctx, locks[fullRun-1].key, newcomer).Val(), true)
}

func releasesAmong(s *scene, rule *rules.Rule, need string, life int64, others int) {
	locks := s.locks(rule)
	for _, l := range locks {
		l.share(life, owners(3, others-1)...)
		l.share(long, holder, newcomer)
	}
	s.runOnEach(locks, "release", need, holder, granted)
	s.runOnEach(locks, "renew", need, newcomer, granted)
}

func writersBehindRedisson(s *scene) {
	locks := s.locks(rules.RWLock)
	for _, l := range locks {
		l.shareWithoutLeases(1, javaThreads(30)...)
	}
	s.runOnEach(locks, "join", "write", newcomer, queued)
}

func deadWaiters(s *scene, dead []string) {
	l := s.lock(rules.FairLock, "l")
	l.do("try", "fair", holder)
	l.wait("fair", -1000, dead...)
	l.wait("fair", long, newcomer)
	l.do("release", "fair", holder)
	s.equal("the messages", fmt.Sprint(s.messages()), fmt.Sprint([][]string{{"poll", "0", newcomer}}))
	if polls := l.persist("fair", newcomer); polls > len(dead)/300 {
		s.Errorf("it took %d polls to drop %d dead waiters", polls, len(dead))
	}
}

// The marks that lapsed first are the last to be purged.
func lapsedMarks(s *scene) {
	l, dead, buried := s.lock(rules.FairLock, "l"), owner(3, 0), owner(4, 0)
	l.do("try", "fair", holder)
	l.wait("fair", long, newcomer)
	l.wait("fair", -9000, dead)
	now := s.now()
	s.fill("zadd", l.queue, []string{buried}, func(o string) (any, any) { return 9000 - now, "x" + o })
	s.fill("zadd", l.queue, strangers(s.size), func(o string) (any, any) { return 1000 - now, "x" + o })
	s.equal("a poll whose mark has lapsed", l.do("poll", "fair", dead).status, gone)
	s.equal("a join whose tombstone has lapsed", l.do("join", "fair", buried).status, queued)
	for range s.size / 200 {
		l.do("poll", "fair", newcomer)
	}
	s.equal("what is left of the queue", s.admin.ZCard(s.ctx, l.queue).Val(), int64(4))
}

func lapsedHolders(l *lock, exclusive string) {
	l.share(-1000, owners(3, l.size)...)
	l.wait(exclusive, long, newcomer)
	if polls := l.persist(exclusive, newcomer); polls > l.size/300 {
		l.Errorf("it took %d polls to drop %d lapsed holders", polls, l.size)
	}
}

func leasesWithoutHash(s *scene) {
	l := s.lock(rules.RWLock, "l")
	l.share(long, owners(3, s.size)...)
	s.must(s.admin.Unlink(s.ctx, l.key).Err())
	s.equal("a reader", l.do("try", "read", holder).status, granted)
	s.equal("a writer", l.do("join", "write", newcomer).status, queued)
	state, err := l.operator().Inspect(s.ctx)
	s.must(err)
	s.sameOwners("holders", holdersIn(state), []string{holder})
	l.do("release", "read", holder)
	s.sameOwners("grants", grantsIn(s.messages()), []string{newcomer})
	s.equal("the leases are gone", s.admin.Exists(s.ctx, l.extra).Val() == 0, !s.minimal)
}

func newLimit(s *scene) {
	l := s.lock(rules.Semaphore, "l")
	l.wait("2/2", long, owners(3, s.size)...)
	l.wait("1/2", long, newcomer)
	resize := l.call("resize", "1/2", holder)
	resize.a = 1
	s.run(resize)
	for i := 0; l.do("poll", "1/2", newcomer).status != granted; i++ {
		s.equal("the waiter is stuck", i > s.size/50, false)
	}
	dismissed := map[string]bool{}
	for _, words := range s.messages() {
		dismissed[words[2]] = true
	}
	delete(dismissed, newcomer)
	s.equal("the waiters that were told", len(dismissed), s.size)
}

func nestedReads(s *scene) {
	l := s.lock(rules.RWLock, "l")
	l.do("try", "write", holder)
	count := l.call("count", "write", holder)
	count.a, count.b = 1, s.size
	s.run(slices.Repeat([]call{count}, fullRun)...)
	s.runOnEach(slices.Repeat([]*lock{l}, fullRun), "renew", "write", holder, granted)
	first := "{" + l.key + "}:" + holder + ":rwlock_timeout:1"
	s.equal("Redisson finds a marker", s.admin.PTTL(s.ctx, first).Val() > time.Minute, !s.minimal)
	l.do("release", "write", holder)
	s.equal("the keys that are left", len(s.admin.Keys(s.ctx, "*"+l.key+"*").Val()), 0)
}

func holdersIn(state keyhold.State) (owners []string) {
	for _, h := range state.Holders {
		owners = append(owners, h.Owner)
	}
	slices.Sort(owners)
	return owners
}

func waitersIn(state keyhold.State) (owners []string) {
	for _, w := range state.Waiters {
		owners = append(owners, w.Owner)
	}
	return owners
}

func inspectWaiters(s *scene) {
	l, crowd := s.lock(rules.FairLock, "l"), owners(3, s.size)
	l.do("try", "fair", holder)
	l.wait("fair", long, crowd[:s.size/2]...)
	l.wait("fair", -1000, owners(4, 1000)...)
	l.wait("fair", long, crowd[s.size/2:]...)
	state, err := l.operator().Inspect(s.ctx)
	s.must(err)
	s.sameOwners("waiters", waitersIn(state), crowd)
	s.sameOwners("holders", holdersIn(state), []string{holder})
}

func inspectAndFree(l *lock) {
	crowd := owners(3, l.size)
	l.share(long, crowd...)
	l.listsAndFrees(crowd)
}

func (l *lock) listsAndFrees(holders []string) {
	state, err := l.operator().Inspect(l.ctx)
	l.must(err)
	l.sameOwners("holders", holdersIn(state), slices.Sorted(slices.Values(holders)))
	held, err := l.operator().ForceUnlock(l.ctx)
	l.must(err)
	l.equal("it was held", held, true)
	l.equal("the keys that are left", l.admin.Exists(l.ctx, l.key, l.extra).Val(), int64(0))
}

func javaThreads(n int) (owners []string) {
	for i := range n {
		owners = append(owners, fmt.Sprint("7c9e6679-7425-40de-944b-e07fc1f90ae7:", i))
	}
	return owners
}

func redissonReaders(s *scene) {
	l, readers := s.lock(rules.RWLock, "l"), javaThreads(s.size)
	l.shareWithoutLeases(1, readers...)
	l.shareWithoutLeases(s.size, readers[0])
	pipe := s.admin.Pipeline()
	for _, o := range readers {
		pipe.Set(s.ctx, "{"+l.key+"}:"+o+":rwlock_timeout:1", 1, long*time.Millisecond)
	}
	_, err := pipe.Exec(s.ctx)
	s.must(err)
	s.runOnEach(slices.Repeat([]*lock{l}, fullRun), "try", "write", newcomer, busy)
	s.equal("a reader", l.do("try", "read", holder).status, granted)
	l.listsAndFrees(append(readers, holder))
}

func otherData(s *scene) {
	l := s.lock(rules.RWLock, "l")
	s.fill("hset", l.key, owners(3, s.size), func(o string) (any, any) { return "user " + o, 1 })
	for _, mode := range []string{"read", "write"} {
		s.must(s.admin.HSet(s.ctx, l.key, "mode", mode).Err())
		_, err := rwlock.New(s.client, l.name).Read().TryLock(s.ctx)
		rig.Is(s.TB, err, keyhold.ErrWrongKind)
		_, err = l.operator().Inspect(s.ctx)
		rig.Is(s.TB, err, keyhold.ErrWrongKind)
	}
	s.equal("the fields", s.admin.HLen(s.ctx, l.key).Val(), int64(s.size+1))
}

func latchAtZero(s *scene) {
	l, key := latch.New(s.client, "l"), space.Name("l").Key
	_, err := l.TrySetCount(s.ctx, 1, time.Minute)
	s.must(err)
	s.fill("hset", key, owners(3, s.size), func(o string) (any, any) { return o, "" })
	_, err = l.CountDown(s.ctx)
	s.must(err)
	s.equal("the fields", s.admin.HLen(s.ctx, key).Val(), int64(2))
}
