package docs_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func goDoc(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"doc"}, args...)...)
	cmd.Dir = ".."
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go doc %v: %v: %s", args, err, out)
	}
	return string(out)
}

func TestGoDocShowsEachLocksMethodsAndNothingInternal(t *testing.T) {
	const locker, admin = "Lock TryLock Do Held ", "Inspect ForceUnlock "
	internal := regexp.MustCompile(`\b(engine|bridge|errs|seal|rules|lease|retry|poll|alarm|transport|keys|diagnose)\.[A-Z]|internal/`)
	for dir, methods := range map[string]string{
		"rlock": locker + admin, "fairlock": locker + admin, "semaphore": locker + admin, "rwlock": admin + "Read Write Downgrade",
		"multilock": locker, "redlock": locker,
		"": "", "latch": "", "leader": "", "ratelimit": "", "keyholdtest": "", "pubsub": "", "watchdog": "",
	} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			text := goDoc(t, "-all", "./"+dir)
			if name := internal.FindString(text); name != "" {
				t.Errorf("it shows %q", name)
			}
			for _, method := range strings.Fields(methods) {
				if !regexp.MustCompile(`\nfunc \(\w+ \*\w+\) ` + method + `\(.*\n    ` + method + ` \w`).MatchString(text) {
					t.Errorf("%s is missing, or has no comment", method)
				}
			}
		})
	}
}
