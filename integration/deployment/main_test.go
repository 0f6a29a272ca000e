// Package deployment_test runs every kind of lock on what production has:
// replicas, failovers, resharding, ACLs, proxies and full servers.
package deployment_test

import (
	"os"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints every failed dial and every change of primary
	rig.Overlap(8)
	os.Exit(testenv.Main(m))
}
