package redlock

import (
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/poll"
)

// maxBacklog is how many unfinished releases a server may have before it is spared.
const maxBacklog = 8

// A server is what a room knows of one of the servers.
type server struct {
	mu      sync.Mutex    // guards the fields below
	took    time.Duration // for its latest answer
	asked   time.Time     // last
	backlog int           // of releases that are still being tried
}

// spare reports whether an attempt should do without the server. Each call to one that is
// down leaves a release that is tried for a TTL, so it is asked only once a second.
func (s *server) spare() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog >= maxBacklog && time.Since(s.asked) < poll.Every
}

func (s *server) ask() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked = time.Now()
}

func (s *server) answered(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.took = took
}

func (s *server) roundTrip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.took
}

func (s *server) addBacklog(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog += n
}
