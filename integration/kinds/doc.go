// Package kinds tests, on real servers, what is particular to each kind of lock.
package kinds
