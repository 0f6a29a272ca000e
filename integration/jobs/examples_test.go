package jobs_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// verdicts has, for each example, a part of what it prints when all is well.
var verdicts = map[string]string{
	"cache":     "loads: 1\n",
	"cron":      "tick 8 ran on",
	"fencing":   "Refused by the store: true",
	"flashsale": "With the lock\n  sold: 100\n  oversold: 0\n",
	"orders":    "charges: 30\n",
	"stock":     "Lua      200     0",
	"taskqueue": "lost: 0\n",
	"transfer":  "600 600]",
}

// The examples are built and run one at a time, so that their load leaves a core
// for other tests' leases.
func TestExamplesRunOnOneRedisAndLeaveItAsItWas(t *testing.T) {
	t.Parallel()
	server, dir := testenv.NewServer(t), t.TempDir()
	rig.Is(t, rig.Build(".", dir, "../../examples/..."), nil)
	rig.Is(t, server.Admin().Set(t.Context(), "stock", "someone else's", 0).Err(), nil)
	run := func(name string, args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), filepath.Join(dir, name), args...)
		cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	programs, err := os.ReadDir(dir)
	gives(t, len(verdicts))(len(programs), err)

	for name, verdict := range verdicts {
		t.Run(name+" twice at once", func(t *testing.T) {
			once := func() error {
				out, err := run(name, "-redis", "redis://"+server.Addr())
				if err != nil || !strings.Contains(out, verdict) {
					t.Errorf("want %q, got:\n%s", verdict, out)
				}
				return err
			}
			other := goCall(once)
			rig.Is(t, errors.Join(once(), <-other), nil)
		})
	}
	if keys := server.Admin().Keys(t.Context(), "*").Val(); !slices.Equal(keys, []string{"stock"}) {
		t.Errorf("the server now has %q", keys)
	}
	gives(t, "someone else's")(server.Admin().Get(t.Context(), "stock").Result())

	rig.Is(t, server.Kill(t.Context()), nil)
	for url, want := range map[string]string{"redis://" + server.Addr(): "cannot use Redis", server.Addr(): "takes a URL"} {
		if out, err := run("flashsale", "-redis", url); err == nil || !strings.Contains(out, want) {
			t.Errorf("-redis %s: want a failure with %q, got %v:\n%s", url, want, err, out)
		}
	}
}
