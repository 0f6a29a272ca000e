// Package interleaving_test forces orders of requests and replies that need a real
// Redis Cluster: during a slot's migration, or a failover. Those that need no
// cluster are in internal/sim/scenarios.
package interleaving_test

import (
	"os"
	"testing"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }
