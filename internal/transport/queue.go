package transport

import "time"

// A Priority says which calls leave first when they cannot all leave together.
type Priority int8

// The priorities, from the lowest. The zero value is Fresh.
const (
	Background Priority = iota - 1 // a routine poll, or another attempt after a failure
	Fresh                          // a caller's first attempt
	Passing                        // it ends, changes or keeps what a caller has
	Handover                       // the same, and the lock stands idle for its waiters until the call has run
	Renewal                        // a routine one, with time to spare
	Overdue                        // a renewal of a lease that is half over
	Lapsing                        // the same, with seconds left
)

// leastShare keeps the priorities below Overdue from starving each other: each may
// have one part in so many of the room that is left to them.
const leastShare = 8

// A queue is the calls that have not been sent. Overdue renewals take all the room that
// they need, so a client that cannot keep more holds alive gets no more.
type queue struct {
	lists [Lapsing - Background + 1]callList
	len   int
}

// A callList is linked through its calls, so that any of them can be taken out at
// once, and none costs an allocation.
type callList struct {
	first, last *Call
	len         int
}

func (q *queue) list(p Priority) *callList { return &q.lists[p-Background] }

func (q *queue) hasRenewals() bool {
	return q.list(Renewal).len+q.list(Overdue).len+q.list(Lapsing).len > 0
}

func (q *queue) push(c *Call) {
	list := q.list(c.Priority)
	if c.previous = list.last; list.last == nil {
		list.first = c
	} else {
		list.last.next = c
	}
	list.last, list.len, q.len = c, list.len+1, q.len+1
}

func (q *queue) remove(c *Call) {
	list := q.list(c.Priority)
	if c.previous == nil {
		list.first = c.next
	} else {
		c.previous.next = c.next
	}
	if c.next == nil {
		list.last = c.previous
	} else {
		c.next.previous = c.previous
	}
	c.previous, c.next, list.len, q.len = nil, nil, list.len-1, q.len-1
}

// take removes a group of at most room calls, none of them below least. If it has to leave
// some behind, it also removes those on its way that are too late for a round trip. In a long
// queue the oldest always are, and sending them would leave no room for any that can succeed.
func (q *queue) take(room int, least Priority, now, roundTrip time.Duration) (group, expired []*Call) {
	backlog, share := q.len > room, 0
	group = make([]*Call, 0, min(room, q.len))
	for p := Lapsing; p >= least; p-- {
		if p == Overdue-1 {
			share = (room - len(group)) / leastShare
		}
		limit := room
		for lower := least; lower < p; lower++ {
			limit -= min(share, q.list(lower).len)
		}
		for list := q.list(p); list.first != nil && len(group) < limit; {
			c := list.first
			if q.remove(c); backlog && c.tooLate(now, roundTrip) {
				expired = append(expired, c)
			} else {
				group = append(group, c)
			}
		}
	}
	return group, expired
}

// tooLate spares a call that still has most of its time, since the round trip is only a
// guess, and no call behind it would do much better.
func (c *Call) tooLate(now, roundTrip time.Duration) bool {
	return c.Expires != 0 && c.Expires-now < min(roundTrip, max(c.Expires-c.queuedAt, 0)*3/4)
}
