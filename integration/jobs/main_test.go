// Package jobs_test tests leader, latch, ratelimit and the examples on real servers.
package jobs_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestMain(m *testing.M) {
	rig.Overlap(8)
	os.Exit(testenv.Main(m))
}

// everywhere runs test on the shared deployment of each topology.
func everywhere(t *testing.T, test func(t *testing.T, d testenv.Deployment)) {
	t.Parallel()
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			test(t, testenv.Shared(t, topology))
		})
	}
}

// single returns the shared server, for a parallel test that no topology affects.
func single(t *testing.T) testenv.Deployment {
	t.Parallel()
	return testenv.Shared(t, testenv.SingleTopology)
}

// gives checks the results of a call, as in gives(t, 1)(l.Count(ctx)).
func gives[T comparable](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if got != want || err != nil {
			t.Fatalf("got %v and error %v, want %v", got, err, want)
		}
	}
}

func goCall(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// dropReplies loses the reply to the first script on name, and to every nth after it.
func dropReplies(proxy *faultproxy.Proxy, name string, n int64) *faultproxy.Rule {
	var seen atomic.Int64
	nth := func(faultproxy.Command) bool { return (seen.Add(1)-1)%n == 0 }
	return proxy.On(faultproxy.Script(name).And(nth), faultproxy.CutBeforeReply())
}

func fired(t *testing.T, rule *faultproxy.Rule) {
	t.Helper()
	rig.Is(t, rule.Wait(patient(t)), nil)
}

// land delivers what rule has kept back, and returns once Redis has run it.
func land(t *testing.T, rule *faultproxy.Rule) {
	t.Helper()
	fired(t, rule)
	rule.Release()
	replies, err := rule.Replies(patient(t))
	if err != nil || replies[0].Failed() {
		t.Fatalf("the late call got %q and %v", replies, err)
	}
}

// down makes Redis unreachable until proxy.Heal.
func down(proxy *faultproxy.Proxy) {
	proxy.Refuse()
	proxy.Cut()
}

// loading fails every script on name, until the rule is removed.
func loading(proxy *faultproxy.Proxy, name string) *faultproxy.Rule {
	return proxy.On(faultproxy.Script(name), faultproxy.Fail("LOADING Redis is loading the dataset in memory"))
}
