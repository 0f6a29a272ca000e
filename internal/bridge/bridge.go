// Package bridge is all that keyhold's other packages can ask of package keyhold
// beyond its public API. bridge.go in that package has the functions and their comments.
package bridge

import (
	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge/seal"
)

// Root has those functions as its methods.
var Root = seal.Open(keyhold.Client{})
