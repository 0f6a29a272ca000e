//go:build linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) {
	if orders := os.Getenv(workerVariable); orders != "" {
		work(orders)
		return
	}
	os.Exit(testenv.Main(m))
}

// longestRound is how long the faults of one round go on, given time enough.
const longestRound = 30 * time.Second

func TestChaos(t *testing.T) {
	testenv.Default(t) // skips the run as a whole where there is no Redis
	seed, total := settings(t)
	t.Logf("KEYHOLD_CHAOS_SEED=%d", seed)
	s := &summary{seed: seed, began: time.Now(), rounds: map[testenv.Topology]int{}, faults: map[string]int{}}
	play := func(seed uint64) {
		topology := topologies[seed%uint64(len(topologies))]
		t.Run(fmt.Sprintf("%s-%d", topology, seed), func(t *testing.T) {
			defer func() { s.finish(topology, seed, t.Failed()) }()
			round(t, topology, seed, min(total/8, longestRound), s)
		})
	}
	if total == 0 {
		// A short round is mostly spent waiting for servers, so two share the time.
		// Taking every other seed keeps Sentinel and Cluster, the slow two, apart.
		var wg sync.WaitGroup
		for _, first := range []uint64{seed, seed + 1} {
			wg.Go(func() { play(first); play(first + 2) })
		}
		wg.Wait()
	} else {
		for i := 0; i == 0 || time.Since(s.began) < total; i++ {
			if play(seed + uint64(i)); sum(s.rounds) == i {
				t.Fatal("a round was not run; choose rounds with KEYHOLD_CHAOS_SEED, not with -run")
			}
		}
	}
	t.Logf("\n%v", s)
	if sum(s.rounds) >= len(topologies) {
		for _, o := range []outcome{passed, reentered, downgraded, lost, cancelled, written, fencedOff} {
			if s.total(o) == 0 {
				t.Errorf("the run proves too little: it counted 0 for %q", o)
			}
		}
	}
}

// settings returns a total of 0 if none was given.
func settings(t *testing.T) (seed uint64, total time.Duration) {
	seed = uint64(rand.Uint32())
	var err error
	if text := os.Getenv("KEYHOLD_CHAOS_SEED"); text != "" {
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("KEYHOLD_CHAOS_SEED is %q; want a whole number, 0 or more", text)
		}
	}
	if text := os.Getenv("KEYHOLD_CHAOS_TIME"); text != "" {
		if total, err = time.ParseDuration(text); err != nil || total <= 0 {
			t.Fatalf("KEYHOLD_CHAOS_TIME is %q; want a positive duration such as 20m", text)
		}
	}
	return seed, total
}

// round has at least one storm, however short its length.
func round(t *testing.T, topology testenv.Topology, seed uint64, length time.Duration, run *summary) {
	s, d := newStage(t, topology), newDice(seed)
	s.seat(longestLease, topology == replicatedTopology) // there, it is the proxy that finds the primary
	s.seat(longestLease, true)
	s.seat(longestLease, true)
	s.seat(longestLease/3, true)
	for _, seat := range s.seats {
		rig.Is(t, seat.start(d.Uint64()), nil)
	}

	began := now()
	err := newSchedule(s, d).run(length)
	ended := now()
	var found []violation
	if err == nil {
		err = s.eachWorker((*process).rest)
	}
	if err == nil {
		found = slices.Concat(s.checkIdle(), s.checkFree())
		err = s.eachWorker((*process).dismiss)
	}
	if err != nil {
		t.Error(err) // what was recorded is still worth checking
		_ = s.eachWorker((*process).kill)
	}

	h, err := readHistory(s.dir)
	rig.Is(t, err, nil)
	lostUpdates, err := registers{s.registers.Admin()}.check(t.Context())
	rig.Is(t, err, nil)
	checking := time.Now()
	found = slices.Concat(checkSpans(h.spans), lostUpdates, checkProgress(h.spans, began, ended), found)
	for _, complaint := range h.complaints {
		found = append(found, violation{misbehaviour, "", complaint})
	}
	for _, v := range found {
		t.Error(v)
	}
	t.Logf("%d faults in %v; %d holds, checked in %v", sum(s.faults), time.Duration(ended-began).Round(time.Second),
		len(h.spans), time.Since(checking).Round(ms))
	run.add(h, s.faults, len(found))
}

func (s *stage) eachWorker(do func(*process) error) error {
	var workers errgroup.Group
	for _, seat := range s.seats {
		workers.Go(func() error { return do(seat.process) })
	}
	return workers.Wait()
}
