// Package seal hides the end of package bridge that lies in package keyhold. Go has
// no other way for a package to offer something to its siblings and not to its users.
package seal

// A Door is embedded in a public type under an unexported alias. Its method is
// promoted, but only this package can call it.
type Door[T any] struct{}

func (Door[T]) open() (behind T) { return behind }

// Open returns the zero value of the type behind a Door.
func Open[T any](door interface{ open() T }) T { return door.open() }
