package fastpath

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/rlock"
)

// maxGroup is the most calls in one script.
const maxGroup = 64

// burst locks n names at once. format makes a name of a number.
func (c *client) burst(format string, n int) []rig.Outcome {
	outcomes := make([]rig.Outcome, n)
	var calls sync.WaitGroup
	start := make(chan struct{})
	for i := range outcomes {
		calls.Go(func() {
			<-start
			outcomes[i].Hold, outcomes[i].Err = rlock.New(c.kh, fmt.Sprintf(format, i)).Lock(c.s.ctx)
		})
	}
	close(start)
	calls.Wait()
	return outcomes
}

// locksIn returns the keys of the locks that a script call declares.
func locksIn(c faultproxy.Command) []string {
	declared, _ := strconv.Atoi(c.Args[1])
	return slices.DeleteFunc(slices.Clone(c.Args[2:2+declared]), func(key string) bool { return strings.Contains(key, "keyhold:") })
}

func TestCallsCommitInGroupsAndABadKeyFailsOnlyItsOwn(t *testing.T) {
	const names, badEvery = 500, 10
	s := newScene(t)
	c, round := s.client(), 0
	c.proxy.SetDelay(time.Millisecond)
	// At this bound some script must have had a bad key beside good ones.
	rig.AtBest(t, "the scripts for 500 calls", names/badEvery-1, func() int {
		round++
		format := fmt.Sprintf("{%d}%%d", round)
		plant := s.admin.Pipeline()
		for i := 0; i < names; i += badEvery {
			plant.Set(s.ctx, s.space.Name(fmt.Sprintf(format, i)).Key, "precious", time.Minute)
		}
		_, err := plant.Exec(s.ctx)
		s.is(err, nil)

		scripts := c.proxy.Count(rig.Verb("", "join"))
		for i, o := range c.burst(format, names) {
			if i%badEvery == 0 {
				s.is(o.Err, keyhold.ErrWrongKind)
			} else if s.is(o.Err, nil); !s.admin.HExists(s.ctx, s.space.Name(o.Hold.Name()).Key, o.Hold.Owner()).Val() {
				t.Fatalf("%s was given another call's reply", o.Hold.Name())
			}
		}
		for _, script := range scripts.Commands() {
			if n := len(locksIn(script)); n > maxGroup {
				t.Fatalf("one script had %d calls", n)
			}
		}
		return scripts.Fired()
	})
}

func TestRenewalsShareRoundTrips(t *testing.T) {
	const holds = 1000
	s := newScene(t)
	c := s.client(keyhold.WithTTL(4500 * time.Millisecond))
	var scripts, renewals atomic.Int64
	c.proxy.Count(rig.Verb("", "renew").And(func(script faultproxy.Command) bool {
		scripts.Add(1)
		renewals.Add(int64(len(locksIn(script))))
		return false
	}))
	outcomes := c.burst("%d", holds)
	rig.AtBest(t, "the scripts for 1,000 renewals", holds/10, func() int64 {
		scripts.Store(0)
		renewals.Store(0)
		rig.Eventually(t, "a round of renewals is over", func() bool { return renewals.Load() >= holds })
		return scripts.Load()
	})
	for _, o := range outcomes {
		s.is(errors.Join(o.Err, o.Hold.Err()), nil)
	}
}

// mixesSlots reports whether a burst of calls on different slots had any share a script.
func (c *client) mixesSlots() bool {
	scripts := c.proxy.Count(rig.Verb("", "join"))
	defer scripts.Remove()
	for _, o := range c.burst(rig.Name()+":%d", 32) {
		c.s.is(o.Err, nil)
		c.s.unlock(o.Hold)
	}
	return slices.ContainsFunc(scripts.Commands(), func(script faultproxy.Command) bool {
		locks := locksIn(script)
		return slices.ContainsFunc(locks, func(key string) bool { return keys.Slot(key) != keys.Slot(locks[0]) })
	})
}

// misplace imitates an endpoint that routes a script by its first key: what the
// probe wrote together is not there when it is read back alone.
func (c *client) misplace() *faultproxy.Rule {
	return c.proxy.Count(faultproxy.Script(":probe:").And(func(script faultproxy.Command) bool {
		readsBack := script.Args[1] == "1"
		return readsBack && keys.Slot(script.Args[2]) != 0 && c.s.admin.Del(c.s.ctx, script.Args[2]).Err() == nil
	}))
}

func (c *client) neverMixesSlots() {
	c.s.Helper()
	for range 10 {
		if c.mixesSlots() {
			c.s.Fatal("one script had the keys of several slots")
		}
	}
}

func TestSlotsShareAScriptOnlyWhileTheProbePasses(t *testing.T) {
	const ttl = 3 * time.Second
	s := newScene(t)
	c := s.client(keyhold.WithTTL(ttl))
	misplaced := c.misplace()
	c.neverMixesSlots()
	rig.Fired(t, misplaced, 1)
	c.neverMixesSlots()

	misplaced.Remove()
	rig.Eventually(t, "slots share a script", c.mixesSlots)

	c.misplace()
	time.Sleep(ttl) // for which a probe is trusted
	c.neverMixesSlots()
}

func TestSlotsNeverShareAScriptOnAClusterNode(t *testing.T) {
	t.Parallel()
	c := sceneOn(t, testenv.NewOneNodeCluster(t)).client()
	probes := c.proxy.Count(faultproxy.Script(":probe:"))
	c.neverMixesSlots()
	if probes.Fired() > 0 {
		t.Error("it probed a server that does not call itself standalone")
	}
}
