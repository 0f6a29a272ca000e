package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
)

// allocRate is the bytes between two samples of the allocation profile.
const allocRate = 64 << 10

// A profiler samples only while one of keyhold's runs is being timed. Each round
// has its own CPU profile, and "go tool pprof" merges those that it is given.
// The other three are totals. A nil profiler does nothing.
type profiler struct{ dir string }

func newProfiler(dir string) (*profiler, error) {
	if dir == "" {
		return nil, nil
	}
	sampleEvents(false)
	return &profiler{dir}, os.MkdirAll(dir, 0o755)
}

// A profile is the path of a round's CPU profile, or "" for a run that has none.
type profile string

var punctuation = regexp.MustCompile(`\W+`)

func (p *profiler) of(row string, r run, round int) profile {
	if p == nil || r.lib != libKeyhold {
		return ""
	}
	return profile(filepath.Join(p.dir, fmt.Sprintf("cpu.%s.%s.%d.pprof", row, punctuation.ReplaceAllString(r.label, "-"), round+1)))
}

func (p profile) start() (stop func() error, err error) {
	if p == "" {
		return func() error { return nil }, nil
	}
	var cpu bytes.Buffer
	if err := pprof.StartCPUProfile(&cpu); err != nil {
		return nil, err
	}
	sampleEvents(true)
	return func() error {
		sampleEvents(false)
		pprof.StopCPUProfile()
		return os.WriteFile(string(p), cpu.Bytes(), 0o644)
	}, nil
}

func sampleEvents(on bool) {
	factor := 0
	if on {
		factor = 1
	}
	runtime.MemProfileRate = factor * allocRate
	runtime.SetMutexProfileFraction(factor * 20)
	runtime.SetBlockProfileRate(factor * 1_000_000)
}

func (p *profiler) write() error {
	if p == nil {
		return nil
	}
	runtime.GC()                       // allocations show only after a collection
	runtime.MemProfileRate = allocRate // the samples are scaled by it as they are written
	for _, name := range []string{"allocs", "mutex", "block"} {
		var data bytes.Buffer
		if err := pprof.Lookup(name).WriteTo(&data, 0); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(p.dir, name+".pprof"), data.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}
