package poll

import (
	"context"
	"sync"
)

// A Room is the goroutines of one client that wait for the same thing, and so
// share a Poller. It lasts for as long as any of them is in it.
type Room struct {
	*Poller
	// Due has a value whenever it is time to look again.
	Due chan struct{}
	// Context ends when the last waiter leaves.
	Context context.Context

	close   context.CancelFunc
	waiters int
	shared  any // of a type from a package above this one
}

// Rooms is the open rooms of one client.
type Rooms struct {
	pace *Pace

	mu   sync.Mutex // guards open, and the waiters of each room
	open map[string]*Room
}

// NewRooms returns Rooms that poll at pace.
func NewRooms(pace *Pace) *Rooms { return &Rooms{pace: pace, open: map[string]*Room{}} }

// Enter joins the room called name, and returns what its waiters share. The first
// of them makes that with furnish, which must not block.
func Enter[T any](rooms *Rooms, name string, furnish func(*Room) T) (shared T, leave func()) {
	rooms.mu.Lock()
	defer rooms.mu.Unlock()
	r := rooms.open[name]
	if r == nil {
		r = &Room{Due: make(chan struct{}, 1)}
		r.Context, r.close = context.WithCancel(context.Background())
		r.Poller = Start(rooms.pace, r.Wake)
		r.shared, rooms.open[name] = furnish(r), r
	}
	r.waiters++
	return r.shared.(T), func() {
		rooms.mu.Lock()
		defer rooms.mu.Unlock()
		if r.waiters--; r.waiters == 0 {
			delete(rooms.open, name)
			r.close()
			r.Stop()
		}
	}
}

// Wake makes a poll due now.
func (r *Room) Wake() {
	select {
	case r.Due <- struct{}{}:
	default:
	}
}
