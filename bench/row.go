package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

// A row is one workload: the runs that take turns at it, and the goals that
// compare them.
type row struct {
	name, group, title string

	deploy deployer // nil is one server
	length float64  // of a round, as a share of -round; 0 is 1
	once   bool     // one round, because it is long and compares nothing
	runs   []run
	goals  []goal
}

// A run is one library, configured one way, at a row's workload.
type run struct {
	lib, label string
	measure    func(context.Context, *stage) (sample, error)
}

// A sample is what one round of one run measured.
type sample struct {
	values   map[*metric]float64
	cycles   int
	failures int // calls that returned an error; none of them is a cycle
	failure  error
	usage    usage
}

// A series is every round of one run.
type series struct {
	run
	samples []sample
}

// A result is a row that has been played.
type result struct {
	row
	series []series
}

// play gives every run one round, and then again, starting one run later each
// time, so that a slow spell of the machine falls on all alike.
func (r row) play(ctx context.Context, env *testenv.Env, s settings, p *profiler) (result, error) {
	res := result{row: r}
	for _, run := range r.runs {
		if run.lib == libPing || slices.Contains(s.libs, run.lib) {
			res.series = append(res.series, series{run: run})
		}
	}
	st, err := newStage(ctx, env, r.deploy)
	if err != nil {
		return res, err
	}
	defer st.close()
	if st.round = s.round; r.length > 0 {
		st.round = time.Duration(r.length * float64(s.round))
	}
	rounds := s.rounds
	if r.once {
		rounds = 1
	}
	for round := range rounds {
		for i := range res.series {
			turn := &res.series[(i+round)%len(res.series)]
			st.profile = p.of(r.name, turn.run, round)
			if err := st.flush(ctx); err != nil {
				return res, err
			}
			runtime.GC() // nobody pays for the garbage of the run before
			got, err := turn.measure(ctx, st)
			if err != nil {
				return res, fmt.Errorf("%s: %w", turn.label, err)
			}
			turn.samples = append(turn.samples, got)
		}
	}
	return res, nil
}

// values returns each round's value of m, or nothing if the run has no such metric.
func (s series) values(m *metric) []float64 {
	var values []float64
	for _, got := range s.samples {
		if v, ok := got.values[m]; ok {
			values = append(values, v)
		}
	}
	return values
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
