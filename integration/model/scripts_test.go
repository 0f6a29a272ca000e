package model

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"seed": "1", "checks": "60", "nofailfile": "true", "shrinktime": "10s"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(testenv.Main(m))
}

func TestScriptsFollowTheModel(t *testing.T) {
	common := strings.Fields("pass join join join join try poll poll renew release release cancel requeue repeat repeat repeat pass")
	for name, kind := range map[string]struct {
		build          func(*keyhold.Client) keyhold.Locker
		needs, actions string
	}{
		// A redlock is an rlock's try, raise, renew, count and release on each server.
		"rlock":     {func(c *keyhold.Client) keyhold.Locker { return rlock.New(c, lockName) }, "one turn", "count swap swap raise"},
		"fairlock":  {func(c *keyhold.Client) keyhold.Locker { return fairlock.New(c, lockName) }, "fair", "count"},
		"rwlock":    {func(c *keyhold.Client) keyhold.Locker { return rwlock.New(c, lockName).Read() }, "read read write", "count count count"},
		"semaphore": {func(c *keyhold.Client) keyhold.Locker { return semaphore.New(c, lockName, 3) }, "1/3 1/3 2/3 3/3 1/4 4/3", "resize"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newServer(t, kind.build)
			histories := steps(slices.Concat(common, strings.Fields(kind.actions)))
			rapid.Check(t, func(t *rapid.T) {
				history, err := histories.Draw(t, "history"), errStalled
				for try := 0; try < 10 && errors.Is(err, errStalled); try++ {
					r := run{server: s, model: newModel(), clients: clients{needs: strings.Fields(kind.needs)}, logf: t.Logf}
					err = r.play(history)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}

// errStalled means that a step took so long that a real deadline may have passed in it.
var errStalled = errors.New("the machine stalled")

// longestStretch is how long may go by between two adjustments of the deadlines.
const longestStretch = 800 * time.Millisecond

// A run plays one history to both the server and the model.
type run struct {
	server  *server
	model   *model
	clients clients
	logf    func(string, ...any)
	fence   int64  // the highest so far
	group   []call // that have yet to be sent
	// uncounted are the readers who lapsed and came back, with or without their count.
	uncounted []string
}

func (r *run) play(history []step) error {
	began := time.Now()
	if err := r.server.reset(); err != nil {
		return err
	}
	for _, s := range history {
		seconds := 0
		if s.Action == "pass" {
			seconds = pick(s.X, tick, tick, tick, 2*tick)
		} else if c, arrives := r.clients.next(s, r.model, max(r.fence, time.Now().UnixMicro())); !arrives {
			continue
		} else if r.group = append(r.group, c); s.Grouped {
			continue
		}
		next := time.Now()
		err := r.step(seconds)
		if time.Since(began) > longestStretch {
			return errStalled
		}
		if began = next; err != nil {
			return err
		}
	}
	// Whatever the history, nothing outlasts the longest lease.
	after, err := r.server.age(5 * tick)
	delete(after.left, r.server.keys[2])
	if r.model.limit >= 0 {
		delete(after.left, r.server.keys[3])
	}
	if err == nil && len(after.left) > 0 {
		err = fmt.Errorf("keys are left: %v", after.left)
	}
	return err
}

// step sends the group, lets seconds pass, and compares everything.
func (r *run) step(seconds int) error {
	m, group := r.model, r.group
	m.told, r.group = nil, nil
	results, err := r.server.send(group)
	if err != nil {
		return err
	}
	var issued []fences
	var raised int64
	for i, c := range group {
		reply, err := readAnswer(results[i])
		r.logf("%+v: %+v", c, reply)
		if err = cmp.Or(err, r.checkAnswer(c, reply)); err != nil {
			return err
		}
		if issued = append(issued, reply.fences); c.verb == "raise" && reply.outcome == granted {
			raised = max(raised, c.a)
		}
	}
	r.logf("%d s pass", seconds)
	m.pass(seconds)
	after, err := r.server.age(seconds)
	if err != nil {
		return err
	}
	maps.DeleteFunc(m.holders, func(owner string, h *holder) bool { return m.lapsed(h) && !after.stored[owner] })
	snapshot, err := bridge.Root.Admin(r.server.lock).Inspect(r.server.ctx)
	if err != nil {
		return err
	}
	err = cmp.Or(
		same("grants published", after.told, m.told),
		r.checkFences(append(issued, after.fences...)),
		r.checkSnapshot(snapshot),
		r.checkKeys(after.left),
	)
	r.fence = max(r.fence, raised)
	return err
}

func (r *run) checkAnswer(c call, reply answer) error {
	m := r.model
	// Redis may drop a lapsed holder at any time. A tombstone hides whether it has.
	asking := c.verb == "join" || c.verb == "try"
	if h := m.holders[c.owner]; h != nil && m.lapsed(h) && !reply.earlier && (!asking || m.buried[c.owner] == 0) {
		delete(m.holders, c.owner)
		if h.shared > 1 {
			r.uncounted = append(r.uncounted, c.owner)
		}
	}
	if want := m.apply(c); reply.outcome != want {
		return fmt.Errorf("got outcome %d, want %d", reply.outcome, want)
	}
	if reply.outcome == queued {
		w := m.place(c)
		if w.stamp != unstamped && w.stamp != reply.stamp {
			return fmt.Errorf("its rank went from %d to %d", w.stamp, reply.stamp)
		}
		w.stamp = reply.stamp
		r.clients.heard(c, reply.stamp)
	}
	return nil
}

func same(what string, got, want []string) error {
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
	return nil
}

func (r *run) checkFences(issued []fences) error {
	slices.SortFunc(issued, func(a, b fences) int { return cmp.Compare(a.first, b.first) })
	for _, f := range issued {
		if f == (fences{}) {
			continue
		}
		if f.first <= r.fence || f.span < 1 {
			return fmt.Errorf("fences %+v follow %d", f, r.fence)
		}
		r.fence = f.first + f.span - 1
	}
	return nil
}

// nearestOdd gives a time in the model's terms.
func nearestOdd(d time.Duration) int { return int(d/(2*time.Second))*2 + 1 }

func (r *run) checkSnapshot(snapshot keyhold.State) error {
	m := r.model
	var holders, wantHolders, waiters, wantWaiters []string
	describe := func(field string, count int64, left int) string {
		if slices.Contains(r.uncounted, field) {
			count = 0
		}
		return fmt.Sprintf("%s x%d for %d s", field, count, left)
	}
	for _, h := range snapshot.Holders {
		holders = append(holders, describe(h.Owner, int64(h.Count), nearestOdd(h.TTL)))
	}
	for owner, h := range m.holders {
		if !m.lapsed(h) && h.exclusive > 0 {
			field := owner
			if r.server.lock.Rule == rules.RWLock {
				field += ":write"
			}
			wantHolders = append(wantHolders, describe(field, h.exclusive, h.until-m.now))
		}
		if !m.lapsed(h) && h.shared > 0 {
			wantHolders = append(wantHolders, describe(owner, h.shared, h.until-m.now))
		}
	}
	slices.Sort(holders)
	slices.Sort(wantHolders)
	for _, w := range snapshot.Waiters {
		waiters = append(waiters, w.Owner)
	}
	for _, w := range m.queue {
		if m.alive(w) {
			wantWaiters = append(wantWaiters, w.owner)
		}
	}
	return cmp.Or(same("holders", holders, wantHolders), same("waiters", waiters, wantWaiters))
}

// checkKeys requires every key to expire, and every reader to have a marker that
// lasts as long as it does. Redisson goes by a reader's longest, and the first
// is the one that stays while the count falls.
func (r *run) checkKeys(left map[string]time.Duration) error {
	m := r.model
	for key, d := range left {
		if d < 0 && (key != r.server.keys[3] || m.limit < 0) {
			return fmt.Errorf("%s never expires", key)
		}
	}
	for owner, h := range m.holders {
		marker := fmt.Sprintf("{%s}:%s:rwlock_timeout:1", lockName, owner)
		if d, ok := left[marker]; h.shared > 0 && !m.lapsed(h) && (!ok || nearestOdd(d) < h.until-m.now) {
			return fmt.Errorf("%s has %v left, and its reader %d s", marker, d, h.until-m.now)
		}
	}
	return nil
}
