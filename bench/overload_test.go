package main

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
)

// A busy machine may miss any target, so this asks only that each row measures all that it lists.
func TestEveryOverloadRowRunsAtATinySize(t *testing.T) {
	env := localEnv(t)
	s, err := parse(strings.Fields("-overload -scale 0.002 -round 100ms"), t.Output())
	if err != nil {
		t.Fatal(err)
	}
	slices.Reverse(s.rows) // the strains that wait longest start first
	rep := report{overload: true, results: make([]result, len(s.rows))}
	var rows errgroup.Group
	rows.SetLimit(6) // they mostly wait
	for i, r := range s.rows {
		rows.Go(func() (err error) {
			if rep.results[i], err = r.play(t.Context(), env, s, nil); err != nil {
				t.Errorf("%s: %v", r.name, err)
			}
			return err
		})
	}
	if rows.Wait() != nil {
		return
	}
	for _, v := range rep.verdicts() {
		if score, ok := v.score(); !ok || math.IsInf(score, 0) || math.IsNaN(score) {
			t.Errorf("%s, %s: %q was not measured; the notes are %q", v.row.name, v.of, v.what, rep.notes())
		}
	}

	dir := t.TempDir()
	path := filepath.Join(dir, "overload.md")
	if err := errors.Join(os.WriteFile(path, []byte(beginMarker+endMarker), 0o600), rep.writeDocs(path)); err != nil {
		t.Fatal(err)
	}
	for file, wants := range map[string][]string{
		"overload.md": {"](" + curvesFile + ")", "| rueidislock | ", "| semaphore of 2 | Wait | ", "| 20 and 200 readers behind a writer"},
		curvesFile:    {"keyhold rlock", "keyhold fairlock", libRedsync, libRedislock, libRueidislock},
	} {
		text, err := os.ReadFile(filepath.Join(dir, file))
		for _, want := range wants {
			if !strings.Contains(string(text), want) {
				t.Errorf("no %q in %s (error %v)", want, file, err)
			}
		}
	}
}

func TestOverloadRowsCanBePicked(t *testing.T) {
	s, err := parse(strings.Fields("-overload -rows ^burst$ -scale 0.1 -round 500ms"), io.Discard)
	if err != nil || len(s.rows) != 1 || s.rounds != 1 {
		t.Fatalf("got %d rows, %d rounds and error %v", len(s.rows), s.rounds, err)
	}
	if title := s.rows[0].title; !strings.Contains(title, "30 and 300 goroutines") || !strings.Contains(title, "for 5s") {
		t.Errorf("the title is %q", title)
	}
}

func brief() arrivals {
	return arrivals{perSecond: 2000, window: 100 * time.Millisecond, work: 5 * time.Millisecond, names: oneName}
}

func TestArrivalsCatchAnOverlap(t *testing.T) {
	for name, test := range map[string]struct {
		room  room
		names naming
		want  error
	}{
		"exclusive":           {room{}, oneName, errOverlap},
		"two permits":         {room{size: 2}, oneName, errOverlap},
		"readers and writers": {readersOrWriter, halfReads, errOverlap},
		"readers alone":       {readersOrWriter, func(int) func() (string, int) { return func() (string, int) { return readPrefix, 0 } }, nil},
	} {
		a := brief()
		a.room, a.names = test.room, test.names
		// Work that outlasts the window overlaps however a busy machine spaces the callers.
		a.perSecond, a.window, a.work = 200, 400*time.Millisecond, 400*time.Millisecond
		if _, _, _, err := a.play(t.Context(), []cycle{noLock}); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestOnlyWorkThatFinishesInTimeIsGoodput(t *testing.T) {
	broken := errors.New("broken")
	var mu sync.Mutex
	exclusive := func(ctx context.Context, name string, work func()) error {
		mu.Lock()
		defer mu.Unlock()
		return noLock(ctx, name, work)
	}
	for name, test := range map[string]struct {
		lock         cycle
		deadline     time.Duration
		good, failed bool
	}{
		"in time":           {exclusive, 0, true, false},
		"past its deadline": {exclusive, brief().work - time.Millisecond, false, false},
		"busy":              {func(context.Context, string, func()) error { return keyhold.ErrBusy }, 0, false, false},
		"broken":            {func(context.Context, string, func()) error { return broken }, 0, false, true},
	} {
		a := brief()
		a.deadline = test.deadline
		offered, good, got, err := a.play(t.Context(), []cycle{test.lock})
		if err != nil || offered == 0 || good > 0 != test.good || got.failures > 0 != test.failed {
			t.Errorf("%s: %v offered, %v good, %d failures, error %v", name, offered, good, got.failures, err)
		}
	}
}

func TestATrialThatIsCutShortIsAMiss(t *testing.T) {
	for name, test := range map[string]struct {
		err, fatal error
	}{
		"a wait ran out": {context.DeadlineExceeded, nil},
		"a call failed":  {&keyhold.Error{Err: keyhold.ErrUnavailable}, nil},
		"an overlap":     {errors.Join(errOverlap, context.DeadlineExceeded), errOverlap},
	} {
		r := strain{size: 1, title: "%s", goals: []goal{recovered}, measure: func(_ context.Context, t *trial) error {
			if t.n == 1 {
				return test.err
			}
			return t.record(backToNormal)(1, nil)
		}}.row(1)
		r.group = strainGroup
		res, err := r.play(t.Context(), localEnv(t), settings{libs: libraries, rounds: 1}, nil)
		if !errors.Is(err, test.fatal) {
			t.Errorf("%s: got %v, want %v", name, err, test.fatal)
		} else if err == nil {
			line := report{results: []result{res}}.strainTable(func(row) string { return "" })[1]
			if got, want := strings.Join(line, "|"), "|back to normal|not reached|1 s|≤ 2 s|not met"; got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}
