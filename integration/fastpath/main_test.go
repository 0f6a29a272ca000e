package fastpath

import (
	"os"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report every injected fault
	rig.Overlap(8)
	os.Exit(rig.FailOnLeaks(testenv.Main(m)))
}
