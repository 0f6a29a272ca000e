// Package fastpath tests what makes rlock quick on one server, and the rules
// that keep it right: direct hand-off, local passing and group commit. It counts
// calls and messages, and leaves timing to the benchmarks.
package fastpath
