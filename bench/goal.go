package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
)

// A metric is something that a run measures.
type metric struct {
	name   string
	format func(float64) string
	higher bool // is better
}

var (
	rate      = &metric{name: "cycles", format: perSecond, higher: true}
	worstWait = &metric{name: "worst wait", format: seconds}
	period    = &metric{name: "time per cycle", format: seconds}
	latency   = &metric{name: "mean latency", format: seconds}
	workTime  = &metric{name: "mean work", format: seconds}
)

// number keeps three significant digits, or every digit before the point.
func number(v float64) string {
	if v >= 1000 && !math.IsInf(v, 0) {
		return humanize.Commaf(math.Round(v))
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func perSecond(v float64) string { return number(v) + "/s" }
func times(v float64) string     { return number(v) + "x" }
func percent(v float64) string   { return number(100*v) + "%" }
func kibibytes(v float64) string { return number(v/(1<<10)) + " KiB" }
func mebibytes(v float64) string { return number(v/(1<<20)) + " MiB" }

func seconds(v float64) string {
	switch {
	case v >= 1:
		return number(v) + " s"
	case v >= 1e-3:
		return number(v*1e3) + " ms"
	}
	return number(v*1e6) + " µs"
}

const met, notMet = "met", "not met"

// noTarget marks a goal that is only reported.
const noTarget = -1

// A goal is one line of the table: a figure of keyhold's and its target, which
// is a floor where higher is better and otherwise a ceiling.
type goal struct {
	what   string // default: the metric's name
	metric *metric
	of     string // the run's label; default: keyhold
	// against names peer libraries or labels. The target is then a ratio to the
	// best of those runs.
	against []string
	target  float64
}

// A figure is the median of one run.
type figure struct {
	label string
	value float64
}

// A verdict is a goal, measured.
type verdict struct {
	goal
	row       row
	own       *figure            // nil if keyhold was not run
	peers     map[string]*figure // the best configuration of each library that the goal names
	reference *figure
}

// best returns the best median among the runs with one of the given names, or nil.
func (r result) best(m *metric, names ...string) *figure {
	var best *figure
	for _, s := range r.series {
		values := s.values(m)
		named := slices.Contains(names, s.label) || s.lib != libKeyhold && slices.Contains(names, s.lib)
		if !named || len(values) == 0 {
			continue
		}
		if v := median(values); best == nil || m.higher && v > best.value || !m.higher && v < best.value {
			best = &figure{s.label, v}
		}
	}
	return best
}

func (r result) verdicts() []verdict {
	var verdicts []verdict
	for _, g := range r.goals {
		g.what = cmp.Or(g.what, g.metric.name)
		v := verdict{goal: g, row: r.row, peers: map[string]*figure{}}
		v.own = r.best(g.metric, cmp.Or(g.of, libKeyhold))
		v.reference = r.best(g.metric, g.against...)
		for _, name := range g.against {
			v.peers[name] = r.best(g.metric, name)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// score is what the target applies to. There is none if a run was left out, or
// if the reference never completed a cycle.
func (v verdict) score() (float64, bool) {
	switch {
	case v.own == nil:
		return 0, false
	case v.against == nil:
		return v.own.value, true
	case v.reference == nil || v.reference.value == 0 || math.IsInf(v.reference.value, 0):
		return 0, false
	}
	return v.own.value / v.reference.value, true
}

func (v verdict) status() string {
	score, ok := v.score()
	switch {
	case v.target == noTarget:
		return ""
	case !ok:
		return "not compared"
	case v.metric.higher && score >= v.target, !v.metric.higher && score <= v.target:
		return met
	}
	return notMet
}

func (v verdict) formatScore(score float64) string {
	if v.against == nil {
		return v.metric.format(score)
	}
	return times(score)
}

func (v verdict) formatTarget() string {
	if v.target == noTarget {
		return ""
	}
	bound := "≤"
	if v.metric.higher {
		bound = "≥"
	}
	return fmt.Sprint(bound, " ", v.formatScore(v.target))
}
