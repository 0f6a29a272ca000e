// Package interleaving_test forces, one by one, the orders of requests, replies,
// messages and callers in which a promise is easiest to break.
package interleaving_test

import (
	"os"
	"testing"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }
