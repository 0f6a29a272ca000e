package budget

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// The most that one run may do. A full run of the dearest calls sets them.
const (
	mostCommands = 3000
	mostItems    = 9000
)

func TestNoRunGrowsWithItsLock(t *testing.T) {
	t.Parallel()
	for _, minimal := range []bool{false, true} {
		t.Run(fmt.Sprint("minimal ACL ", minimal), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 10_000, minimal, new(meter))
			for _, load := range loads {
				t.Run(load.name, func(t *testing.T) {
					s := s.cleared(t)
					if load.dear {
						s.size = 3200
					}
					if load.play(s); minimal && load.optional {
						return
					}
					commands, items := s.admin.ZScore(s.ctx, "app:meter", "commands").Val(), s.admin.ZScore(s.ctx, "app:meter", "items").Val()
					t.Logf("%v commands and %v items in one run", commands, items)
					if commands == 0 || commands > mostCommands || items > mostItems {
						t.Errorf("want from 1 to %d commands, and at most %d items", mostCommands, mostItems)
					}
				})
			}
		})
	}
}

// cleared returns the scene for another test, with no keys and no messages.
func (s *scene) cleared(t testing.TB) *scene {
	next := *s
	next.TB = t
	next.must(s.admin.FlushAll(s.ctx).Err())
	next.messages()
	return &next
}

// BenchmarkLongestScript reports the runs of each load by SLOWLOG. That counts time in
// which Redis had no core, so the longest run is that of the iteration that fared best.
func BenchmarkLongestScript(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		s := newScene(b, size, false, &meter{off: true})
		s.must(s.admin.ConfigSet(s.ctx, "slowlog-log-slower-than", "50").Err())
		s.must(s.admin.ConfigSet(s.ctx, "slowlog-max-len", "100000").Err())
		for _, load := range loads {
			b.Run(fmt.Sprint(size, "/", load.name), func(b *testing.B) {
				var longest, all []time.Duration
				for b.Loop() {
					s := s.cleared(b)
					s.must(s.admin.Do(s.ctx, "slowlog", "reset").Err())
					load.play(s)
					runs := s.slowRuns()
					longest, all = append(longest, slices.Max(append(runs, 0))), append(all, runs...)
				}
				all = append(all, 0)
				slices.Sort(all)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(slices.Min(longest).Seconds()*1000, "longest-ms")
				b.ReportMetric(all[len(all)*9/10].Seconds()*1000, "p90-ms")
			})
		}
	}
}

func (s *scene) slowRuns() (runs []time.Duration) {
	entries, err := s.admin.SlowLogGet(s.ctx, -1).Result()
	s.must(err)
	for _, e := range entries {
		if strings.HasPrefix(e.Args[0], "eval") {
			runs = append(runs, e.Duration)
		}
	}
	return runs
}
