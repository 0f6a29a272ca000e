package swarm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// totals adds up the results of a long run.
type totals struct {
	mu        sync.Mutex // guards the fields below
	schedules int
	counts    map[string]int
	failures  map[string][]failure // by check
}

// A failure is a schedule's first violation of one check.
type failure struct {
	seed   uint64
	detail string
}

func newTotals() *totals { return &totals{counts: map[string]int{}, failures: map[string][]failure{}} }

func (t *totals) add(r Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.schedules++
	for name, n := range r.Counts {
		t.counts[name] += n
	}
	seen := map[string]bool{}
	for _, v := range r.Violations {
		if !seen[v.Check] {
			seen[v.Check] = true
			t.failures[v.Check] = append(t.failures[v.Check], failure{r.Seed, v.Detail})
		}
	}
}

func (t *totals) table() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%10d  %s\n", t.counts[name], name)
	}
	return text.String()
}

// reports returns a text for each check that failed, with its lowest seeds.
func (t *totals) reports(shown int) (reports []string) {
	for _, check := range slices.Sorted(maps.Keys(t.failures)) {
		failures := t.failures[check]
		slices.SortFunc(failures, func(a, b failure) int { return cmp.Compare(a.seed, b.seed) })
		var text strings.Builder
		fmt.Fprintf(&text, "%s, in %d of %d schedules:\n", check, len(failures), t.schedules)
		for _, f := range failures[:min(shown, len(failures))] {
			fmt.Fprintf(&text, "seed %d: %s\n", f.seed, f.detail)
		}
		fmt.Fprintf(&text, "replay: go test ./internal/sim/swarm -run TestReplay -seed %d", failures[0].seed)
		reports = append(reports, text.String())
	}
	return reports
}
