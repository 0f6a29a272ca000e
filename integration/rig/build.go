package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
)

// Build compiles packages into output, from dir and with env added. Other suites are
// timing their leases meanwhile, so it uses one core, and it has the race detector if
// this test has, which saves compiling every import a second time.
func Build(dir, output, packages string, env ...string) error {
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.Command("go", "build", "-p=1", "-race="+strconv.FormatBool(race),
		"-buildvcs=false", "-ldflags=-s -w", "-o", output, packages)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
