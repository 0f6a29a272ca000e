// Package redisson tests that keyhold shares locks with a stand-in for a Redisson
// client: Go and Lua that store and announce what Redisson does. No JVM is run.
package redisson
