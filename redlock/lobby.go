package redlock

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/pubsub"
)

// A lobby is the goroutines of this process that wait for one lock. Only the
// one at the desk contends, so a release costs the same however many wait.
type lobby struct {
	id            engine.ID
	desk          chan struct{}
	woken         chan struct{} // the lock was released on some server
	subscriptions []*pubsub.Subscription
	selfWait      engine.SelfWait // belongs to whoever is at the desk

	// Guarded by the mutex of lobbies.
	waiters   int
	obstacle  error // what the latest attempt met
	downSince time.Time
}

// lobbies has an entry for as long as anyone waits in it.
var lobbies = struct {
	sync.Mutex
	open map[engine.ID]*lobby
}{open: map[engine.ID]*lobby{}}

func (q *quorum) enterLobby() *lobby {
	lobbies.Lock()
	defer lobbies.Unlock()
	l := lobbies.open[q.description.ID]
	if l == nil {
		l = &lobby{id: q.description.ID, desk: make(chan struct{}, 1), woken: make(chan struct{}, 1)}
		for i := range q.nodes {
			l.subscriptions = append(l.subscriptions, q.nodes[i].OnRelease(l.wake))
		}
		lobbies.open[l.id] = l
	}
	l.waiters++
	return l
}

func (l *lobby) leave() {
	lobbies.Lock()
	defer lobbies.Unlock()
	if l.waiters--; l.waiters == 0 {
		delete(lobbies.open, l.id)
		for _, s := range l.subscriptions {
			s.Close()
		}
	}
}

func (l *lobby) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// hears reports whether a release on any server would be heard.
func (l *lobby) hears() bool {
	return !slices.ContainsFunc(l.subscriptions, func(s *pubsub.Subscription) bool { return !s.Live() })
}

// note records what stands in the waiters' way.
func (l *lobby) note(obstacle error) {
	lobbies.Lock()
	defer lobbies.Unlock()
	if !errors.Is(l.obstacle, engine.ErrUnavailable) {
		l.downSince = time.Now()
	}
	l.obstacle = obstacle
}

// state returns how long an outage has lasted, and the latest obstacle.
func (l *lobby) state() (down time.Duration, obstacle error) {
	lobbies.Lock()
	defer lobbies.Unlock()
	if errors.Is(l.obstacle, engine.ErrUnavailable) {
		down = time.Since(l.downSince)
	}
	return down, l.obstacle
}
