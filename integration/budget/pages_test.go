package budget

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// Between any two pages, waiters leave from all over the queue, and more arrive than
// a page holds. Equal stamps leave only the members' text to go on from.
func TestInspectListsEachWaiterOnceWhileTheQueueMoves(t *testing.T) {
	t.Parallel()
	m := new(meter)
	s := newScene(t, 3000, true, m)
	l, crowd, pages := s.lock(rules.FairLock, "l"), owners(3, s.size), 0
	l.wait("fair", long, crowd...)
	s.fill("zadd", l.queue, crowd[:1000], func(o string) (any, any) { return 5, fmt.Sprint(long, " fair ", o) })
	departed := map[string]bool{}
	m.beforeEachRun(func() {
		pages++
		for i := pages; i < len(crowd); i += 50 {
			departed[crowd[i]] = true
			s.admin.ZRem(s.ctx, l.queue, fmt.Sprint(long, " fair ", crowd[i]))
		}
		l.wait("fair", long, owners(100+pages, 600)...)
	})
	state, err := l.operator().Inspect(s.ctx)
	s.must(err)
	m.beforeEachRun(nil)
	s.equal("it took several pages", pages > 3, true)
	passing := func(o string) bool { return departed[o] || markOf(o) != markOf(crowd[0]) }
	s.sameOwners("waiters", slices.DeleteFunc(waitersIn(state), passing), slices.DeleteFunc(slices.Clone(crowd), passing))
}

func TestInspectListsEachHolderOnceWhileLeasesAreRenewed(t *testing.T) {
	t.Parallel()
	for _, minimal := range []bool{false, true} {
		for _, rule := range []*rules.Rule{rules.RWLock, rules.Semaphore} {
			t.Run(fmt.Sprint(rule.Kind, ", minimal ACL ", minimal), func(t *testing.T) {
				t.Parallel()
				m := new(meter)
				s := newScene(t, 2000, minimal, m)
				l, crowd, pages := s.lock(rule, "l"), owners(3, s.size), 0
				l.share(long, crowd...)
				// renewing makes each page follow the renewal of every step-th lease.
				renewing := func(step int) {
					m.beforeEachRun(func() {
						pages++
						l.renew(crowd, pages%step, step, s.now()+long+int64(pages))
					})
				}
				renewing(20)
				state, err := l.operator().Inspect(s.ctx)
				s.must(err)
				s.sameOwners("holders", holdersIn(state), crowd)

				renewing(1)
				if state, err = l.operator().Inspect(s.ctx); minimal {
					rig.Is(t, err, keyhold.ErrUnavailable) // and not an endless chase
					return
				}
				s.must(err)
				s.sameOwners("holders", holdersIn(state), crowd)
			})
		}
	}
}

func (l *lock) renew(owners []string, first, step int, until int64) {
	key, weight := l.extra, ""
	if l.rule == rules.Semaphore {
		key, weight = l.key, "1 "
	}
	var leases []redis.Z
	for i := first; i < len(owners); i += step {
		leases = append(leases, redis.Z{Score: float64(until), Member: weight + owners[i]})
	}
	l.must(l.admin.ZAdd(l.ctx, key, leases...).Err())
}
