// Package leaktest fails a package's tests if they leave a goroutine behind. It
// stands in for goleak, because whatever the library's tests import becomes a
// requirement of every service that uses the library.
package leaktest

import (
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"
)

// Main is the body of a TestMain.
func Main(m *testing.M) {
	code := m.Run()
	if code == 0 {
		if left := others(time.Second); len(left) > 0 {
			fmt.Fprintf(os.Stderr, "the tests left goroutines behind:\n\n%s\n", strings.Join(left, "\n\n"))
			code = 1
		}
	}
	os.Exit(code)
}

// others returns the stack of every goroutine but the caller's that is still there
// after patience. A goroutine that has been told to stop needs a moment to do so.
func others(patience time.Duration) []string {
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		var dump strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&dump, 2) // a Builder cannot fail
		// The caller's stack comes first. The goroutine of os/signal never ends.
		stacks := slices.DeleteFunc(strings.Split(dump.String(), "\n\n")[1:], func(stack string) bool {
			return strings.Contains(stack, "os/signal.loop()")
		})
		if len(stacks) == 0 || time.Now().After(deadline) {
			return stacks
		}
	}
}
