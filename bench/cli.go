package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

var commandTime = &metric{name: "start to exit", format: seconds}

func cliRow() row {
	return row{
		name: "cli", title: "`keyhold run NAME -- true`",
		runs:  []run{{libKeyhold, libKeyhold, measureCLI}},
		goals: []goal{{metric: commandTime, target: 0.025}},
	}
}

// measureCLI builds the command and takes the median of 21 runs.
func measureCLI(ctx context.Context, st *stage) (sample, error) {
	dir, err := os.MkdirTemp("", "keyhold-bench")
	if err != nil {
		return sample{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // at worst the system cleans it up
	root, err := output(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/keyhold-go/keyhold")
	if err != nil {
		return sample{}, err
	}
	program := filepath.Join(dir, "keyhold")
	if _, err := output(ctx, "go", "-C", root, "build", "-o", program, "./cmd/keyhold"); err != nil {
		return sample{}, err
	}

	took := make([]float64, 21)
	used, err := st.meter(ctx, func() error {
		for i := range took {
			began := time.Now()
			if _, err := output(ctx, program, "run", "--redis", st.primaries[0].Addr(), "--prefix=", "job", "--", "true"); err != nil {
				return err
			}
			took[i] = time.Since(began).Seconds()
		}
		return nil
	})
	return sample{values: map[*metric]float64{commandTime: median(took)}, cycles: len(took), usage: used}, err
}

// output runs a program, and returns what it printed.
func output(ctx context.Context, program string, args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &complaint
	printed, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSpace(string(printed)), nil
}
