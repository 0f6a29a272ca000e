// Package bridge is all that keyhold's other packages can ask of package keyhold
// beyond its public API. bridge.go in that package is the other end.
package bridge

import (
	"context"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge/seal"
	"github.com/keyhold-go/keyhold/internal/engine"
)

var root = seal.Open(keyhold.Client{})

// Engine returns the engine of c, or nil if c did not come from keyhold.New.
func Engine(c *keyhold.Client) *engine.Client { return root.Engine(c) }

// NewLocker returns a Locker for target that reports to c, which may be nil. If users
// get it inside another value, that is face; otherwise face is nil.
func NewLocker(c *keyhold.Client, target engine.Target, face keyhold.Locker) keyhold.Locker {
	return root.NewLocker(c, target, face)
}

// Admin returns the Admin of a lock.
func Admin(lock *engine.Lock) keyhold.Admin { return root.Admin(lock) }

// Fail returns nil for nil, and otherwise err as a [keyhold.Error].
func Fail(op, name string, err error) error { return root.Fail(op, name, err) }

// Downgrade turns write into a hold of read, which is from NewLocker.
func Downgrade(read keyhold.Locker, write *keyhold.Hold) (*keyhold.Hold, error) {
	return root.Downgrade(read, write)
}

// Lose ends h with ErrLost, and frees its lock.
func Lose(h *keyhold.Hold) error { return root.Lose(h) }

// The rest is for package multilock. A Grant that has a method Parts() []*keyhold.Hold
// is lost with any of those holds, and its context re-enters them.

// Identify finds the lock behind l, by seeing where a call to its Held arrives. The
// target is nil if that is at no one lock. Own is what NewLocker returned, and is nil
// if l is a user's wrapper, whose methods must not be bypassed.
func Identify(l keyhold.Locker) (target engine.Target, c *keyhold.Client, own keyhold.Locker) {
	return root.Identify(l)
}

// MemberOptions returns the options with which a multi-lock that was given o takes a member.
func MemberOptions(o engine.Options) []keyhold.Option { return root.MemberOptions(o) }

// LockAll calls Lock on Lockers from NewLocker, and sends all the requests before it
// waits for any. It hands each outcome to took, in order.
func LockAll(ctx context.Context, own []keyhold.Locker, opts []keyhold.Option, took func(int, *keyhold.Hold, error)) {
	root.LockAll(ctx, own, opts, took)
}

// Confirm asks Redis whether it still has h, and starts the Lease or MaxHold of o from now.
func Confirm(h *keyhold.Hold, o engine.Options) engine.Receipt { return root.Confirm(h, o) }

// Release is Unlock without the wait.
func Release(h *keyhold.Hold) engine.Receipt { return root.Release(h) }
