// Package states gives a state machine its one table of transitions.
package states

import "slices"

// A Table lists, for each state, the states that may follow it.
type Table[S ~uint8] [][]S

// Move changes the state if the table allows it, and reports whether it did.
// Replies, messages and timers race each other, so a move that is not allowed is
// no fault: it is an event that came too late, and the caller drops it.
func (t Table[S]) Move(state *S, to S) bool {
	allowed := slices.Contains(t[*state], to)
	if allowed {
		*state = to
	}
	return allowed
}
