// Package engine acquires, waits for, renews and releases locks on one Redis
// deployment. Every kind of lock runs on it, and brings only a [Rule].
//
// From the outside in:
//
//   - A [Ticket] is one call to Lock, and then its hold.
//   - A party is the tickets that share one place in Redis's queue. All of a
//     client's callers of one rlock form one party; otherwise each is its own.
//   - A claim is a party's present attempt: asking, queued, held, then ended.
//   - A [Token] is the owner string of a claim. It is good for one grant, and
//     cleans up after itself.
//   - A line is all that one client has going on one lock, and polls for it.
//
// Nothing here has a goroutine. Replies, messages and timers take the client's
// mutex, move the state on, and queue the next call.
package engine
