// Package compat tests a rolling deploy: a program built at the first release and
// one built from this tree share every kind of lock, and read what the other stored.
package compat
