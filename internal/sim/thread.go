package sim

import (
	"slices"
	"time"
)

// thread is the state of a server whose scripts take time. Like Redis it runs one
// command at a time, and serves its connections in turn.
type thread struct {
	callTime time.Duration
	turns    []*conn // that have a command to run; the first one's is running
	frozen   bool    // a pause has interrupted that command
}

// SetCallTime makes each call of a script take the server d, in which it answers
// nobody else. Other commands take no time, but wait for their turn. With 0 the
// server is instant again.
func (s *Server) SetCallTime(d time.Duration) {
	s.change("takes "+d.String()+" for each call", func() { s.callTime = d })
}

// serve runs a command that has arrived, now or in its connection's turn.
func (c *conn) serve(command Command) {
	s := c.server
	if s.callTime == 0 && len(s.turns) == 0 {
		c.execute(command)
		return
	}
	if c.unserved = command; slices.Contains(s.turns, c) {
		return
	}
	if s.turns = append(s.turns, c); len(s.turns) == 1 {
		s.beginTurn()
	}
}

func (s *Server) beginTurn() {
	calls := s.turns[0].unserved.Calls()
	s.service.world.after(time.Duration(len(calls))*s.callTime, s.endTurn)
}

func (s *Server) endTurn() {
	if s.frozen = s.paused; s.frozen {
		return
	}
	c := s.turns[0]
	command := c.unserved
	c.unserved = nil
	c.execute(command)
	c.requests.deliverDue()
	// Redis reads 16 KB of a connection in one turn, which is about one full script
	// and the short commands behind it.
	switch {
	case c.unserved == nil:
		s.turns = s.turns[1:]
	case len(c.unserved.Calls()) > 0:
		s.turns = append(s.turns[1:], c)
	}
	if len(s.turns) > 0 {
		s.beginTurn()
	}
}

// unpause lets a command that was interrupted come to its end.
func (s *Server) unpause() {
	if s.paused = false; s.frozen {
		s.frozen = false
		s.service.world.after(0, s.endTurn)
	}
}
