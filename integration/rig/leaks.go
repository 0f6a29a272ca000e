package rig

import (
	"fmt"
	"os"
	"time"

	"go.uber.org/goleak"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

const proxyPackage = "github.com/keyhold-go/keyhold/internal/faultproxy"

// Leaks describes the goroutines that are still there after Patience, other than
// those of the test servers and those that opts ignore.
func Leaks(opts ...goleak.Option) error {
	opts = append(append(opts, testenv.LeakOptions()...),
		// Idle connections to the Docker daemon.
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"),
		goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		// The proxy's side of a pooled connection, which go-redis may finish dialling at any time.
		goleak.IgnoreAnyFunction(proxyPackage+".(*pipe).deliver"),
		goleak.IgnoreAnyFunction(proxyPackage+".(*conversation).readRequests"),
		goleak.IgnoreAnyFunction(proxyPackage+".(*conversation).readReplies"),
	)
	for deadline := time.Now().Add(Patience); ; {
		if err := goleak.Find(opts...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// FailOnLeaks turns the exit code of tests that passed into a failure if they
// left a goroutine behind.
func FailOnLeaks(code int) int {
	if code != 0 {
		return code
	}
	if err := Leaks(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
