// Package seal lets keyhold's packages reach into each other's public types
// without adding anything to their public API.
package seal

// A Box is embedded in a public type under an unexported alias. Its method is
// promoted, but only this package can call it.
type Box[T any] struct{ content T }

func (b *Box[T]) open() *T { return &b.content }

// Sealed is a type that embeds a Box.
type Sealed[T any] interface{ open() *T }

// Open returns what s keeps in its Box.
func Open[T any](s Sealed[T]) *T { return s.open() }
