package leaktest

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) { Main(m) }

func TestAGoroutineThatIsLeftBehindFailsTheRun(t *testing.T) {
	if os.Getenv("LEAKTEST_CHILD") != "" {
		go time.Sleep(time.Hour)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	child.Env = append(os.Environ(), "LEAKTEST_CHILD=1")
	if out, err := child.CombinedOutput(); err == nil || !strings.Contains(string(out), "time.Sleep") {
		t.Fatalf("want a failure that shows the goroutine, got %v:\n%s", err, out)
	}
}
