// Package bridge is all that keyhold's other packages can ask of package keyhold
// beyond its public API. bridge.go in that package has the functions and their comments.
package bridge

import (
	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge/seal"
)

var root = seal.Open(keyhold.Client{})

// For any lock.
var Engine, NewLocker, Admin, Fail = root.Engine, root.NewLocker, root.Admin, root.Fail

// For rwlock, keyholdtest and the command.
var Downgrade, Lose, Evict = root.Downgrade, root.Lose, root.Evict

// For multilock.
var (
	Identify, MemberOptions, LockAll = root.Identify, root.MemberOptions, root.LockAll
	Confirm, Release, HeldByOneOf    = root.Confirm, root.Release, root.HeldByOneOf
)
