package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/semaphore"
)

const (
	goodputGroup           = "goodput"
	withWait, withDeadline = "Wait", "context deadline"
)

// A step is one offered load, as a multiple of what the lock can serve.
type step struct {
	factor           float64
	offered, goodput *metric
}

func newStep(factor float64) step {
	return step{factor, &metric{name: "offered", format: perSecond}, &metric{name: times(factor), format: perSecond, higher: true}}
}

var (
	steps = []step{newStep(0.5), newStep(1), newStep(2), newStep(4), newStep(10)}
	// fewSteps are for a run that is not in the chart: the two where a peak can be, and the last.
	fewSteps = []step{steps[1], steps[2], steps[4]}
	lastStep = steps[4]

	peakGoodput = &metric{name: "peak", format: perSecond, higher: true}
	shareOfPeak = &metric{name: "share of the peak", format: percent, higher: true}
)

// contended is the setting of every goodput row.
var contended = load{clients: 4, names: oneName, link: far, work: time.Millisecond}

// each returns the load with n goroutines on each client.
func (l load) each(n int) load { return l.of(n * l.clients) }

// A sweep offers one contender more and more load.
type sweep struct {
	load     // whose goroutines are those of the closed loop that finds the capacity
	room     room
	steps    []step
	deadline bool    // a caller's patience is its context's; otherwise the contender has its own
	capacity float64 // holds a second; 0 has it measured
}

// goodputRows give each caller a patience of one round.
func goodputRows(round time.Duration, scale float64) []row {
	kindRow := func(name, title string, o ours, s sweep) row {
		waiting, rest := o, s
		waiting.label, o.label = withWait, withDeadline
		waiting.options = append(slices.Clone(o.options), keyhold.Wait(round))
		rest.steps, s.deadline = fewSteps, true
		return row{
			name: "goodput-" + name, title: title, runs: []run{rest.by(waiting.contender()), s.by(o.contender())},
			goals: []goal{{metric: shareOfPeak, of: withWait, target: 0.8}, {metric: shareOfPeak, of: withDeadline, target: 0.8}},
		}
	}
	closed := contended.each(scaled(8, scale))
	charted, exclusive := sweep{load: closed, steps: steps}, sweep{load: closed, steps: fewSteps}

	const permits = 2
	twoPermits := func(c []*keyhold.Client, name string) keyhold.Locker { return semaphore.New(c[0], name, permits) }
	counted, mixed := exclusive, exclusive
	counted.shared, counted.room = true, room{size: permits}
	mixed.shared, mixed.room, mixed.names = true, readersOrWriter, halfReads

	redlock := kindRow("redlock", "redlock, 3 servers", ours{kind: redlocks}, exclusive)
	redlock.deploy = servers(3)
	return grouped(goodputGroup, 1, append([]row{
		kindRow("rlock", "rlock", ours{}, charted),
		kindRow("lease", "rlock with `Lease(10s)`", ours{options: []keyhold.Option{keyhold.Lease(10 * time.Second)}}, exclusive),
		kindRow("fairlock", "fairlock", ours{kind: fairlocks}, charted),
		kindRow("writers", "rwlock, writers", ours{kind: writers}, exclusive),
		kindRow("mixed", "rwlock, half readers", ours{kind: eitherSide}, mixed),
		kindRow("semaphore", "semaphore of 2", ours{kind: twoPermits}, counted),
		kindRow("multilock", "multilock of 3 rlocks", ours{kind: multilocks(3)}, exclusive),
		redlock,
	}, peerGoodputRows(scale)...))
}

// peerGoodputRows offer every configuration the same loads, so that the best can be
// taken at each. The unit is the most that a lock can serve if Redis sees every hold.
func peerGoodputRows(scale float64) []row {
	s := sweep{load: contended, steps: steps, deadline: true, capacity: 1 / (2*farDelay + contended.work).Seconds()}
	// A quick retry fills the gaps under a light load. Under a heavy one it swamps
	// Redis, and callers who try once and leave get the most done.
	const retry, retrying, once = 50 * time.Millisecond, ", retrying", ", one attempt"
	light := s
	light.steps = steps[:3]
	pools := contended.each(scaled(64, scale))
	largest := func(contenders []contender) contender { return contenders[len(contenders)-1] }
	jitter := redsync.WithRetryDelayFunc(func(int) time.Duration { return retry/2 + rand.N(retry) })
	notified := s
	notified.room.endsWithContext = true
	return []row{{
		name: "goodput-" + libRedsync, title: libRedsync,
		runs: []run{
			light.by(largest(pools.redsyncs(libRedsync+retrying, callLock, jitter))),
			s.by(largest(pools.redsyncs(libRedsync+once, callTryLock))),
		},
	}, {
		name: "goodput-" + libRedislock, title: libRedislock,
		runs: []run{
			light.by(largest(pools.redislocksEvery(retry, libRedislock+retrying, callLock, 1))),
			s.by(largest(pools.redislocksEvery(0, libRedislock+once, callTryLock, 1))),
		},
	}, {
		name: "goodput-" + libRueidislock, title: libRueidislock,
		runs: []run{
			notified.by(rueidislocks(undelayed, callLock, 0)),
			notified.by(rueidislocks(libRueidislock+once, callTryLock, 0)),
		},
	}}
}

// readPrefix before a name asks eitherSide for the read side of that name.
const readPrefix = "read "

func eitherSide(c []*keyhold.Client, name string) keyhold.Locker {
	if name, read := strings.CutPrefix(name, readPrefix); read {
		return readers(c, name)
	}
	return writers(c, name)
}

func halfReads(worker int) func() (string, int) {
	random := rand.New(rand.NewPCG(uint64(worker), 1))
	return func() (string, int) { return []string{hotName, readPrefix + hotName}[random.IntN(2)], 0 }
}

const allReaders = 1 << 20

var readersOrWriter = room{size: allReaders, weight: func(name string) int {
	if strings.HasPrefix(name, readPrefix) {
		return 1
	}
	return allReaders
}}

func (s sweep) by(c contender) run {
	return run{c.lib, c.label, func(ctx context.Context, st *stage) (sample, error) { return s.measure(ctx, st, c) }}
}

// measure counts the closed loop towards the peak, or a lock that collapses at
// every step would have a low peak and a good share of it.
func (s sweep) measure(ctx context.Context, st *stage, c contender) (sample, error) {
	got := sample{values: map[*metric]float64{}}
	var peak float64
	if s.capacity == 0 {
		var err error
		if peak, err = s.serves(ctx, st, c); err != nil {
			return got, err
		}
		s.capacity = peak
	}
	for _, step := range s.steps {
		if err := s.offer(ctx, st, c, step, &got); err != nil {
			return got, fmt.Errorf("at %s: %w", step.goodput.name, err)
		}
		peak = max(peak, got.values[step.goodput])
	}
	if got.values[peakGoodput] = peak; peak > 0 {
		got.values[shareOfPeak] = got.values[lastStep.goodput] / peak
	}
	return got, nil
}

// serves returns the holds a second of a closed loop. It runs for half a round, and
// again for twice as long while that has too few cycles to give a rate.
func (s sweep) serves(ctx context.Context, st *stage, c contender) (float64, error) {
	const enough = 10
	brief := *st
	for brief.round /= 2; ; brief.round *= 2 {
		closed, err := s.load.measure(ctx, &brief, c)
		if err != nil || closed.cycles >= enough {
			return closed.values[rate], err
		}
		if brief.round > callLimit {
			return 0, errors.Join(fmt.Errorf("a closed loop made %d cycles in %v", closed.cycles, brief.round), closed.failure)
		}
	}
}

// offer plays one step on new clients and empty servers, and adds it to got.
func (s sweep) offer(ctx context.Context, st *stage, c contender, step step, got *sample) error {
	var undo closers
	defer undo.close()
	if err := st.flush(ctx); err != nil {
		return err
	}
	cycles, err := s.connect(ctx, st, c, &undo)
	if err != nil {
		return err
	}
	a := arrivals{perSecond: step.factor * s.capacity, warm: st.round, window: st.round * 3 / 2, work: s.work, names: s.names, room: s.room}
	if step.factor > 1 {
		// The state is steady once the wait in a first-come queue has grown to the patience.
		a.warm = time.Duration(float64(st.round) * step.factor / (step.factor - 1))
	}
	if s.deadline {
		a.deadline = st.round
	}
	offered, good, failed, err := a.play(ctx, cycles)
	got.values[step.offered], got.values[step.goodput] = offered, good
	got.failures, got.failure = got.failures+failed.failures, cmp.Or(got.failure, failed.failure)
	return err
}
