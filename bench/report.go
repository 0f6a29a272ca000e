package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// A report is every row that was played.
type report struct {
	setting  []string
	results  []result
	overload bool // the rows are those of -overload, which have tables and a chart of their own
}

func (r report) verdicts() []verdict {
	var all []verdict
	for _, res := range r.results {
		all = append(all, res.verdicts()...)
	}
	return all
}

// tables returns each table that has a line under its heading.
func (r report) tables(name func(row) string) [][][]string {
	if !r.overload {
		return [][][]string{r.table(name)}
	}
	tables := [][][]string{r.curveTable(name), r.shareTable(name), r.strainTable(name)}
	return slices.DeleteFunc(tables, func(table [][]string) bool { return len(table) == 1 })
}

// table returns a heading and a line for each goal. A row is named on its first line.
func (r report) table(name func(row) string) [][]string {
	table := [][]string{slices.Concat([]string{"workload", "measure", libKeyhold}, lockPeers, []string{"against", "ratio", "target", "result"})}
	var previous string
	for _, v := range r.verdicts() {
		cell := func(f *figure) string {
			if f == nil {
				return ""
			}
			return v.metric.format(f.value)
		}
		line := []string{"", v.what, cell(v.own)}
		if v.row.name != previous {
			line[0], previous = name(v.row), v.row.name
		}
		for _, lib := range lockPeers {
			line = append(line, cell(v.peers[lib]))
		}
		var against, ratio string
		if v.reference != nil {
			if against = v.reference.label; !slices.Contains(line[3:], cell(v.reference)) {
				against += ": " + cell(v.reference)
			}
			if score, ok := v.score(); ok {
				ratio = times(score)
			}
		}
		table = append(table, append(line, against, ratio, v.formatTarget(), v.status()))
	}
	return table
}

// notes are the tally, the calls that failed, and the setting.
func (r report) notes() []string {
	count := map[string]int{}
	for _, v := range r.verdicts() {
		count[v.status()]++
	}
	notes := []string{fmt.Sprintf("Targets: %d met, %d not met.", count[met], count[notMet])}
	for _, res := range r.results {
		for _, s := range res.series {
			if total := s.total(); total.failures > 0 {
				notes = append(notes, fmt.Sprintf("Errors: %s, %s: %d calls failed and are not counted, such as %#q.",
					res.name, s.label, total.failures, total.failure.Error()))
			}
		}
	}
	return append(notes, r.setting...)
}

// total adds up the rounds, except for their values.
func (s series) total() sample {
	var total sample
	for _, got := range s.samples {
		total.cycles += got.cycles
		total.failures += got.failures
		total.failure = cmp.Or(total.failure, got.failure)
		total.usage.add(got.usage, 1)
	}
	return total
}

func (r report) print(out io.Writer) {
	for _, table := range r.tables(func(r row) string { return r.name }) {
		fmt.Fprintln(out)
		printTable(out, table)
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(r.notes(), "\n"))
}

func printRows(out io.Writer, rows []row) {
	var table [][]string
	for _, r := range rows {
		table = append(table, []string{r.group, r.name, r.title})
	}
	printTable(out, table)
}

// printStats shows where each run's cycles spent their time. A script's time
// includes that of the commands that it calls.
func printStats(out io.Writer, res result) {
	table := [][]string{{res.name + ", per cycle", "cycles/s by round", "Go CPU", "Redis CPU", "allocs", "bytes", "commands (calls, time)"}}
	for _, s := range res.series {
		total := s.total()
		if total.cycles == 0 {
			continue
		}
		var each usage
		each.add(total.usage, 1/float64(total.cycles))
		var rates, commands []string
		for _, v := range s.values(rate) {
			rates = append(rates, number(v))
		}
		for _, name := range slices.Sorted(maps.Keys(each.commands)) {
			if c := each.commands[name]; c.calls >= 0.001 && name != "info" {
				commands = append(commands, fmt.Sprintf("%s %s %s", name, number(c.calls), seconds(c.microseconds/1e6)))
			}
		}
		table = append(table, []string{
			s.label, strings.Join(rates, " "), seconds(each.goCPU), seconds(each.redisCPU),
			number(each.allocs), number(each.bytes), strings.Join(commands, "; "),
		})
	}
	printTable(out, table)
	fmt.Fprintln(out)
}

func printTable(out io.Writer, table [][]string) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, line := range table {
		fmt.Fprintln(w, strings.Join(line, "\t"))
	}
	_ = w.Flush() // as with any failed print, there is nobody left to tell
}
