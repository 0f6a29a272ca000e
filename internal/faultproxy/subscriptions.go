package faultproxy

import (
	"strings"
	"sync/atomic"
)

// subscriptions follows a connection's pub/sub state from what the server says.
// Only the goroutine that reads replies uses it, apart from the atomic.
type subscriptions struct {
	any      atomic.Bool
	resp3    bool
	channels map[string]map[string]bool // by the command that subscribed to them
}

// subscribeCommand maps a command of the (un)subscribe family, which is also the
// first word of its confirmations, to the command that subscribes.
var subscribeCommand = map[string]string{
	"subscribe": "subscribe", "unsubscribe": "subscribe",
	"psubscribe": "psubscribe", "punsubscribe": "psubscribe",
	"ssubscribe": "ssubscribe", "sunsubscribe": "ssubscribe",
}

// isPush reports whether f is a message or a confirmation rather than an
// ordinary reply. RESP2 does not mark them, but it allows no other arrays than
// pongs on a subscribed connection. awaited is the oldest unanswered command.
func (s *subscriptions) isPush(f frame, awaited string) bool {
	if f.kind() == '>' {
		s.resp3 = true
		return true
	}
	if s.resp3 || f.kind() != '*' || (!s.any.Load() && subscribeCommand[awaited] == "") {
		return false
	}
	word := f.word()
	return subscribeCommand[word] != "" || isMessage(word)
}

func isMessage(word string) bool { return strings.HasSuffix(word, "message") }

// confirm records a confirmation, and returns how many channels of its kind are left.
func (s *subscriptions) confirm(c Command) int {
	kind := subscribeCommand[c.Name]
	if s.channels == nil {
		s.channels = map[string]map[string]bool{"subscribe": {}, "psubscribe": {}, "ssubscribe": {}}
	}
	if c.Name == kind {
		s.channels[kind][c.Args[0]] = true
	} else {
		delete(s.channels[kind], c.Args[0])
	}
	total := 0
	for _, channels := range s.channels {
		total += len(channels)
	}
	s.any.Store(total > 0)
	return len(s.channels[kind])
}
