package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

const (
	strainGroup            = "strain"
	usualSize, tenfoldSize = "usual size", "ten times that"
)

const (
	// trialLimit bounds a trial, beyond the time that it is meant to take.
	trialLimit = 30 * time.Second
	// callLimit bounds a wait for what should take a moment.
	callLimit = 10 * time.Second
)

// errMissed is a failure of keyhold's that is not one of its own errors.
var errMissed = errors.New("missed")

var peakHeap = &metric{name: "peak heap", format: mebibytes}

// A strain is a workload that keyhold alone runs, at a usual size and at ten times that.
type strain struct {
	name    string
	title   string // with a %s for the two sizes
	size    int    // the usual one
	deploy  deployer
	lasts   time.Duration // what a trial spends on purpose
	measure func(context.Context, *trial) error
	// goals apply at both sizes. One with against is a ratio to the usual size.
	goals []goal
}

// A trial is one run of a strain.
type trial struct {
	*stage
	n       int
	undo    closers
	running sync.WaitGroup
	values  map[*metric]float64
	heap    float64 // what was live when the load began
}

func scaled(n int, scale float64) int { return max(1, int(math.Round(scale*float64(n)))) }

func (s strain) row(scale float64) row {
	n := scaled(s.size, scale)
	r := row{name: s.name, deploy: s.deploy, title: fmt.Sprintf(s.title, number(float64(n))+" and "+number(float64(10*n)))}
	r.runs = []run{s.run(usualSize, n), s.run(tenfoldSize, 10*n)}
	for _, g := range s.goals {
		for _, g.of = range []string{usualSize, tenfoldSize} {
			r.goals = append(r.goals, g)
		}
	}
	return r
}

// run reports a trial that keyhold fails or does not finish as a miss: what it
// had yet to measure is infinite.
func (s strain) run(label string, n int) run {
	return run{libKeyhold, label, func(ctx context.Context, st *stage) (sample, error) {
		ctx, cancel := context.WithTimeout(ctx, s.lasts+trialLimit)
		defer cancel()
		t := &trial{stage: st, n: n, values: map[*metric]float64{}, heap: liveHeap()}
		for _, g := range s.goals {
			t.values[g.metric] = math.Inf(1)
		}
		got := sample{values: t.values}
		peak := watchHeap()
		err := s.measure(ctx, t)
		t.values[peakHeap] = max(0, peak()-t.heap)
		var failed *keyhold.Error
		if !errors.Is(err, errOverlap) && (errors.As(err, &failed) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errMissed)) {
			got.failures, got.failure, err = 1, err, nil
		}
		t.undo.close()
		return got, errors.Join(err, join(&t.running))
	}}
}

// spawn runs f on n goroutines, whose context ends with the trial.
func (t *trial) spawn(ctx context.Context, n int, f func(ctx context.Context, i int)) {
	ctx, cancel := context.WithCancel(ctx)
	t.undo.add(cancel)
	for i := range n {
		t.running.Go(func() { f(ctx, i) })
	}
}

// record keeps a value of m, unless measuring it failed.
func (t *trial) record(m *metric) func(float64, error) error {
	return func(v float64, err error) error {
		if err == nil {
			t.values[m] = v
		}
		return err
	}
}

// time records how long f takes.
func (t *trial) time(m *metric, f func() error) error { return t.record(m)(timed(f)) }

// job records how long f takes, and the longest script meanwhile.
func (t *trial) job(ctx context.Context, j job, f func() error) error {
	return t.record(j.script)(t.slowestScript(ctx, time.Millisecond, func() error { return t.time(j.took, f) }))
}

// A job is a piece of work that Redis must do in short scripts.
type job struct{ took, script *metric }

func newJob(name string) job {
	return job{&metric{name: name, format: seconds}, &metric{name: name + ": longest script", format: seconds}}
}

func (j job) goals(target float64) []goal {
	return []goal{{metric: j.took, target: target}, {metric: j.script, target: 0.010}}
}

// weigh records what each of the trial's callers adds to the live heap.
func (t *trial) weigh(m *metric) { t.values[m] = max(0, liveHeap()-t.heap) / float64(t.n) }

// client returns a client of the first server that has made one cycle. Its round
// trips take trip longer, and 0 is no proxy at all.
func (t *trial) client(ctx context.Context, trip time.Duration, opts ...keyhold.ClientOption) (*keyhold.Client, error) {
	if trip == 0 {
		return t.warmClient(ctx, t.route(), opts...)
	}
	r, proxy, err := t.diverted()
	if err != nil {
		return nil, err
	}
	client, err := t.warmClient(ctx, r, opts...)
	proxy.SetDelay(trip / 2)
	t.undo.add(func() { proxy.SetDelay(0) }) // so that Close is quick
	return client, err
}

func (t *trial) warmClient(ctx context.Context, r route, opts ...keyhold.ClientOption) (*keyhold.Client, error) {
	clients, err := r.keyholds(&t.undo, opts...)
	if err != nil {
		return nil, err
	}
	return clients[0], freeCycle(clients[0])(ctx)
}

// diverted returns a route through a proxy of its own.
func (t *trial) diverted() (route, *faultproxy.Proxy, error) {
	r := t.route()
	proxy, err := r.divert(0)
	if err == nil {
		t.undo.add(func() { proxy.Close() })
	}
	return r, proxy, err
}

// reported returns goals that have no target.
func reported(metrics ...*metric) []goal {
	goals := make([]goal, len(metrics))
	for i, m := range metrics {
		goals[i] = goal{metric: m, target: noTarget}
	}
	return goals
}
