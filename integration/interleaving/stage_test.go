package interleaving_test

import (
	"testing"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// verb matches the script runs that have a call of that verb.
func verb(name string) faultproxy.Matcher { return faultproxy.Script(name + " ") }

func fired(t *testing.T, rule *faultproxy.Rule) {
	t.Helper()
	rig.Eventually(t, "the rule has fired", func() bool { return rule.Fired() > 0 })
}
