// Package engine acquires and releases locks on one Redis deployment. Every kind
// of lock runs on it, and brings only a rule in Lua.
//
// A contended Lock is three files:
//
//   - waiter.go: a waiter is one call to Lock, and then its hold.
//   - request.go: a request asks Redis on a waiter's behalf, under a fresh [Token],
//     and is queued there until the lock is handed to it.
//   - localqueue.go: a client's other callers of an rlock wait in memory behind its
//     one request, and the lock passes among them.
//
// Once a request is granted, package lease keeps it.
//
// Nothing here has a goroutine. Replies, messages and timers take the client's
// mutex, move the state on, and queue the next call.
package engine
