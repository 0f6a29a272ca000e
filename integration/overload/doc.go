// Package overload tests, on real servers, that a client stays useful while its
// service is in trouble: flooded with calls, short of connections, or beside a
// replica that hangs. The tests count and wait for conditions; internal/sim/scenarios
// has the exact times.
package overload
