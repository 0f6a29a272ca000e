// Package embedded runs miniredis with a clock that advances, for package
// keyholdtest and the examples.
package embedded

import (
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// tick is how stale an expiry can look to a command other than a script.
const tick = 5 * time.Millisecond

// A Server listens on a loopback port.
type Server struct {
	redis   *miniredis.Miniredis
	wire    *server.Server // kept, since redis forgets it on closing while commands may still arrive
	stop    chan struct{}
	ticking sync.WaitGroup

	started              time.Time
	runID, replicationID string

	mu       sync.Mutex // guards advanced
	advanced time.Time
}

// Start starts a Server.
func Start() (*Server, error) {
	m, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	s := &Server{redis: m, wire: m.Server(), stop: make(chan struct{}), advanced: time.Now(), started: time.Now(), runID: newID(), replicationID: newID()}
	s.wire.SetPreHook(s.intercept)
	s.ticking.Go(s.run)
	return s, nil
}

// intercept sees each command first, a script's too, and reports whether it has answered it.
func (s *Server) intercept(peer *server.Peer, command string, args ...string) bool {
	switch {
	case command == "INFO":
		peer.WriteBulk(s.info(args))
		return true
	case strings.HasPrefix(command, "EVAL"):
		s.advance() // or a lease would be charged for time that passed before it began
	}
	return false
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return s.redis.Addr() }

// Close stops the server.
func (s *Server) Close() {
	close(s.stop)
	s.ticking.Wait()
	s.redis.Close()
}

func (s *Server) run() {
	for ticks := time.Tick(tick); ; {
		select {
		case <-ticks:
			s.advance()
		case <-s.stop:
			return
		}
	}
}

// advance counts expiries down, which miniredis does only when told.
func (s *Server) advance() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if elapsed := time.Since(s.advanced); elapsed >= time.Millisecond {
		s.redis.FastForward(elapsed)
		s.advanced = s.advanced.Add(elapsed)
	}
}
