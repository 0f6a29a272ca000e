// Package lockers is what the lock packages need of package keyhold beyond its
// public API: a Client's engine, and a Locker for a Target.
package lockers

import (
	"reflect"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/seal"
)

// noClient stands in for nil, so that a bad argument surfaces from the first call.
var noClient = new(keyhold.Client)

func orNone(c *keyhold.Client) *keyhold.Client {
	if c == nil {
		return noClient
	}
	return c
}

// Engine returns the engine of c, or nil if c did not come from keyhold.New.
func Engine(c *keyhold.Client) *engine.Client { return seal.Open(orNone(c)).Engine() }

// New returns a Locker for target that reports to c's logger and observer.
func New(c *keyhold.Client, target engine.Target) keyhold.Locker {
	return seal.Open(orNone(c)).Locker(target)
}

// Origin is embedded by each public type that embeds a Locker, so that
// [Unwrap] can find it.
type Origin = seal.Box[keyhold.Locker]

// Wrap records l in origin, and returns it.
func Wrap(origin *Origin, l keyhold.Locker) keyhold.Locker {
	*seal.Open(origin) = l
	return l
}

// Single returns the two faces of the lock of spec, and records it in origin.
func Single(origin *Origin, c *keyhold.Client, spec *engine.Spec) (keyhold.Locker, keyhold.Admin) {
	return Wrap(origin, New(c, spec)), Admin(spec)
}

// Own is a Locker that package keyhold made.
type Own interface {
	keyhold.Locker
	// Target is nil on a group.
	Target() engine.Target
	// Members returns the single locks in argument order, or the reason why there are none.
	Members() ([]keyhold.Locker, error)
	// Retarget returns a Locker for another target on the same client.
	Retarget(engine.Target) keyhold.Locker
	// Downgrade turns a write hold of the same lock into a hold of this Locker.
	Downgrade(*keyhold.Hold) (*keyhold.Hold, error)
}

// Unwrap reports false for nil, and for a Locker that is not keyhold's.
func Unwrap(l keyhold.Locker) (Own, bool) {
	if v := reflect.ValueOf(l); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, false
	}
	if outer, ok := l.(seal.Sealed[keyhold.Locker]); ok {
		l = *seal.Open(outer)
	}
	own, ok := l.(Own)
	return own, ok
}

// Group returns a Locker that takes all of sorted, in that order. The parts of
// its hold are sorted[i] for each i of positions. If err is set, every call
// returns it.
func Group(given, sorted []keyhold.Locker, positions []int, err error) keyhold.Locker {
	return seal.Open(noClient).Group(given, sorted, positions, err)
}

// RuleOf returns a copy of the rule of a single lock, for a kind that is stored
// the same way.
func RuleOf(l keyhold.Locker) engine.Rule {
	own, _ := Unwrap(l)
	return *own.Target().(*engine.Spec).Rule
}

// Lose ends h with ErrLost, and frees its lock.
func Lose(h *keyhold.Hold) error { return seal.Open(noClient).Lose(h) }
