package main

import (
	"math"
	"slices"
	"testing"
)

// measured is a run whose rounds gave these values, for every metric.
func measured(lib, label string, values ...float64) series {
	s := series{run: run{lib: lib, label: label}}
	for _, v := range values {
		s.samples = append(s.samples, sample{values: map[*metric]float64{rate: v, worstWait: v}})
	}
	return s
}

func TestMedian(t *testing.T) {
	for want, values := range map[float64][]float64{7: {7}, 2: {900, 1, 2}, 2.5: {3, 900, 1, 2}} {
		if got := median(values); got != want {
			t.Errorf("median(%v) = %v, want %v", values, got, want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	all := []series{
		measured(libKeyhold, libKeyhold, 1, 100, 900),
		measured(libKeyhold, "baseline", 400),
		measured(libRedsync, libRedsync, 10, 10, 5000),
		measured(libRedsync, "larger pool", 50, 40, 60),
		measured(libRedislock, libRedislock, 25),
	}
	idle := []series{all[0], measured(libRedsync, libRedsync, 0)}
	for name, test := range map[string]struct {
		series []series
		goal   goal
		score  float64
		status string
	}{
		"the fastest configuration is the best peer": {all, toPeers(rate, 2), 2, met},
		"just short":                         {all, toPeers(rate, 2.01), 2, notMet},
		"the shortest wait is the best peer": {all, toPeers(worstWait, 9), 10, notMet},
		"under a ceiling":                    {all, toPeers(worstWait, 11), 10, met},
		"one peer":                           {all, goal{metric: rate, against: []string{libRedislock}, target: 3}, 4, met},
		"another run of keyhold":             {all, goal{metric: rate, against: []string{"baseline"}, target: 0.6}, 0.25, notMet},
		"no reference":                       {all, goal{metric: worstWait, of: "baseline", target: 0}, 400, notMet},
		"no target":                          {all, toPeers(rate, noTarget), 2, ""},
		"peers left out":                     {all[:2], toPeers(rate, 2), 0, "not compared"},
		"keyhold left out":                   {all[2:], toPeers(rate, 2), 0, "not compared"},
		"a peer that did nothing":            {idle, toPeers(rate, 2), 0, "not compared"},
	} {
		v := result{row{goals: []goal{test.goal}}, test.series}.verdicts()[0]
		if score, _ := v.score(); score != test.score || v.status() != test.status {
			t.Errorf("%s: got %v, %q; want %v, %q", name, score, v.status(), test.score, test.status)
		}
	}
}

func TestChartBarsPointTowardsBetter(t *testing.T) {
	res := result{
		row{goals: []goal{toPeers(rate, 2), toPeers(worstWait, 2), toPeers(rate, noTarget), toPeers(rate, math.SmallestNonzeroFloat32)}},
		[]series{measured(libKeyhold, libKeyhold, 4), measured(libRedsync, libRedsync, 1)},
	}
	var got []float64
	for _, m := range chartMarks(res.verdicts()) {
		got = append(got, m.doublings)
	}
	if want := []float64{1, -1, widest}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEveryGoalNamesRunsOfItsRow(t *testing.T) {
	s, err := parse([]string{"-all"}, t.Output())
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range s.rows {
		for _, g := range r.goals {
			for _, name := range append([]string{libKeyhold, g.of}, g.against...) {
				if name != "" && !slices.ContainsFunc(r.runs, func(r run) bool { return r.label == name || r.lib == name }) {
					t.Errorf("%s has no run called %q", r.name, name)
				}
			}
		}
	}
}
