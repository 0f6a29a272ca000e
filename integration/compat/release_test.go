package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// release is the commit of the first release.
const release = "95d5934"

// releaseDir holds the release's source and the program built from it.
var releaseDir string

func TestMain(m *testing.M) {
	rig.Overlap(16)
	var err error
	if releaseDir, err = os.MkdirTemp("", "keyhold-compat"); err != nil {
		panic(err)
	}
	code := testenv.Main(m)
	_ = os.RemoveAll(releaseDir)
	os.Exit(code)
}

// releasedProgram returns the path of peer/serve as built at the release.
func releasedProgram(t *testing.T) string {
	t.Helper()
	if err := findRelease(); err != nil {
		// A shallow clone or an unpacked archive has no history.
		if os.Getenv("CI") == "" {
			t.Skipf("this checkout lacks commit %s: %v", release, err)
		}
		t.Fatalf("this checkout lacks commit %s: %v", release, err)
	}
	rig.Is(t, buildRelease(), nil)
	return filepath.Join(releaseDir, "serve")
}

var findRelease = sync.OnceValue(func() error { return run(".", "git", "cat-file", "-e", release+"^{commit}") })

var buildRelease = sync.OnceValue(func() error {
	archive := filepath.Join(releaseDir, "source.tar")
	if err := run("../..", "git", "archive", "--output", archive, release); err != nil {
		return err
	}
	if err := run(releaseDir, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(releaseDir, "integration/compat/peer"), os.DirFS("peer")); err != nil {
		return err
	}
	// With the newest dependencies, which the other suites have already compiled.
	newest, err := filepath.Abs("../newest")
	if err != nil {
		return err
	}
	if err := run(releaseDir, "go", "work", "init", ".", newest); err != nil {
		return err
	}
	return rig.Build(releaseDir, "serve", "./integration/compat/peer/serve", ownWorkspace())
})

// ownWorkspace is where the release is built, whichever workspace the tests run in.
func ownWorkspace() string { return "GOWORK=" + filepath.Join(releaseDir, "go.work") }

func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), ownWorkspace())
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
