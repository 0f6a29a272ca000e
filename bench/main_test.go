package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

// localEnv skips the test, outside CI, where there is no server to start.
func localEnv(t *testing.T) *testenv.Env {
	t.Helper()
	env, err := testenv.Open(t.Context(), testenv.Local)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { env.Close() })
	return env
}

func TestRoundsAreInterleaved(t *testing.T) {
	var order string
	var r row
	for _, lib := range libraries[:4] {
		label := string(rune('a' + len(r.runs)))
		r.runs = append(r.runs, run{lib, label, func(context.Context, *stage) (sample, error) {
			order += label
			return sample{}, nil
		}})
	}
	_, err := r.play(t.Context(), localEnv(t), settings{libs: libraries[:3], rounds: 3, round: time.Second}, nil)
	if want := "abcbcacab"; err != nil || order != want {
		t.Errorf("got %q and error %v, want %q", order, err, want)
	}
}

func TestDocsAreWrittenBetweenTheMarkers(t *testing.T) {
	localEnv(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "performance.md")
	if err := os.WriteFile(path, []byte("above\n"+beginMarker+"stale"+endMarker+"\nbelow\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"-rows", "^(solo|multilock-solo)$", "-round", "200ms", "-rounds", "1", "-docs", path}
	if err := execute(t.Context(), args, io.Discard, t.Output()); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"above\n" + beginMarker, "| solo: 1 goroutine | cycles |", "≥ 0.8x", "Hardware:", endMarker + "\nbelow\n"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if strings.Contains(string(text), "stale") {
		t.Errorf("the old table is still in:\n%s", text)
	}
	if chart, err := os.ReadFile(filepath.Join(dir, chartFile)); err != nil || !strings.Contains(string(chart), "<svg") {
		t.Errorf("no chart: %v", err)
	}
}

func TestBadFlagsAreRefusedBeforeAnythingRuns(t *testing.T) {
	for args, want := range map[string]string{
		"-rows (":              "-rows",
		"-rows nothing":        "matches no row",
		"-libs keyhold,etcd":   `"etcd"`,
		"-rounds 0":            "positive",
		"-overload -scale 0":   "positive",
		"-docs go.mod":         beginMarker,
		"-docs a -profile b":   "cannot be used",
		"-docs no/such/doc.md": "no/such/doc.md",
		"solo":                 "unexpected argument",
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
