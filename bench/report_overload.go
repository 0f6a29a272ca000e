package main

import (
	"math"
	"slices"
)

// A curve is a lock's goodput at every step.
type curve struct {
	row
	ours             bool
	offered, goodput []float64
}

// curves returns one for each row that took every step, with the best of its runs at each.
func (r report) curves() []curve {
	var curves []curve
	for _, res := range r.results {
		var labels []string
		for _, s := range res.series {
			if len(s.values(steps[0].goodput)) > 0 {
				labels = append(labels, s.label)
			}
		}
		if len(labels) == 0 {
			continue
		}
		c := curve{row: res.row, ours: res.series[0].lib == libKeyhold}
		for _, step := range steps {
			best := res.best(step.goodput, labels...)
			c.offered, c.goodput = append(c.offered, res.best(step.offered, best.label).value), append(c.goodput, best.value)
		}
		curves = append(curves, c)
	}
	return curves
}

func (r report) curveTable(name func(row) string) [][]string {
	table := [][]string{{"holds a second (of those offered), with a context deadline"}}
	for _, step := range steps {
		table[0] = append(table[0], step.goodput.name)
	}
	for _, c := range r.curves() {
		line := []string{name(c.row)}
		for i := range steps {
			line = append(line, number(c.goodput[i])+" ("+number(c.offered[i])+")")
		}
		table = append(table, line)
	}
	return table
}

func (r report) shareTable(name func(row) string) [][]string {
	last := lastStep.goodput.name
	table := [][]string{{"kind", "patience by", "peak", "offered at " + last, "goodput at " + last, shareOfPeak.name, "target", "result"}}
	for _, res := range r.results {
		title := name(res.row)
		for _, v := range res.verdicts() {
			if res.group != goodputGroup || v.own == nil {
				continue
			}
			line := []string{title, v.of}
			for _, m := range []*metric{peakGoodput, lastStep.offered, lastStep.goodput, shareOfPeak} {
				line = append(line, m.format(res.best(m, v.of).value))
			}
			table, title = append(table, append(line, v.formatTarget(), v.status())), ""
		}
	}
	return table
}

// strainTable has a line for each measure, with the two sizes side by side. It is
// met only if it is at both.
func (r report) strainTable(name func(row) string) [][]string {
	table := [][]string{{"workload", "measure", usualSize, tenfoldSize, "target", "result"}}
	for _, res := range r.results {
		if res.group != strainGroup || len(res.series) == 0 {
			continue
		}
		title := name(res.row)
		for pair := range slices.Chunk(res.verdicts(), 2) {
			usual, tenfold := pair[0], pair[1]
			status := tenfold.status()
			if usual.status() == notMet {
				status = notMet
			}
			table = append(table, []string{title, usual.what, usual.strainCell(), tenfold.strainCell(), tenfold.formatTarget(), status})
			title = ""
		}
	}
	return table
}

func (v verdict) strainCell() string {
	score, ok := v.score()
	if !ok || math.IsInf(score, 0) {
		return "not reached"
	}
	return v.formatScore(score)
}
