// Package scenarios holds interleavings that are written out step by step, as
// tests on package sim.
package scenarios
