// Package budget checks that no script run does work in proportion to a lock's waiters
// or holders, and that the work which a run leaves undone still gets done.
//
// The tests count what each run does. BenchmarkLongestScript times the same cases.
package budget
