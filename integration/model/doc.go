// Package model checks the scripts of each kind of lock, on a real server, against
// a small model in memory.
//
// The calls are random, and are delayed, repeated, reordered and grouped. The seed is
// fixed; to explore further, pass -rapid.seed=0 and a larger -rapid.checks.
package model
