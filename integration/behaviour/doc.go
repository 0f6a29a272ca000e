// Package behaviour is the one suite that every kind of lock must pass, on a
// single server, on Sentinel and on Cluster.
//
// Each test is written over a Locker, and runs as Test/topology/kind. A table of
// traits says which kinds a test applies to. The redlock has three independent
// servers under "single", and the deployment as its only server otherwise.
package behaviour
