package rig

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// Verb matches the script calls that mention name and carry one of the
// protocol's verbs, such as "join", "renew" or "release".
func Verb(name string, verbs ...string) faultproxy.Matcher {
	return faultproxy.Script(name).And(func(c faultproxy.Command) bool {
		return slices.ContainsFunc(c.Args, func(arg string) bool {
			verb, _, isOrder := strings.Cut(arg, " ")
			return isOrder && slices.Contains(verbs, verb)
		})
	})
}

// Executed returns a rule that does no harm, and fires once Redis has run a
// command that m matches.
func Executed(proxy *faultproxy.Proxy, m faultproxy.Matcher) *faultproxy.Rule {
	return proxy.On(m, faultproxy.DelayReply(0))
}

// Fired fails the test unless rule fires n times within Patience.
func Fired(t testing.TB, rule *faultproxy.Rule, n int) {
	t.Helper()
	Eventually(t, "the proxy has seen the calls", func() bool { return rule.Fired() >= n })
}

// Deliver sends on what rule holds, and fails the test unless Redis runs all of it.
func Deliver(t testing.TB, rule *faultproxy.Rule) {
	t.Helper()
	rule.Release()
	replies, err := rule.Replies(t.Context())
	Is(t, err, nil)
	if len(replies) == 0 || slices.ContainsFunc(replies, faultproxy.Reply.Failed) {
		t.Fatalf("the late calls did not run: %q", replies)
	}
}

// A Pulse knows when a client last made a script call about one name.
type Pulse struct{ last atomic.Pointer[time.Time] }

// NewPulse starts watching.
func NewPulse(proxy *faultproxy.Proxy, name string) *Pulse {
	p := new(Pulse)
	proxy.Count(faultproxy.Script(name).And(func(faultproxy.Command) bool {
		p.last.Store(new(time.Now()))
		return true
	}))
	return p
}

// Lull waits for a moment at which a waiter has stopped polling quickly and its
// next slow poll is at least half a second away. It returns when the last call was made.
func (p *Pulse) Lull(t testing.TB) (last time.Time) {
	t.Helper()
	Eventually(t, "the waiter is between two slow polls", func() bool {
		if at := p.last.Load(); at != nil {
			last = *at
		}
		return time.Since(last) > 200*time.Millisecond && time.Since(last) < 500*time.Millisecond
	})
	return last
}
