package redlock

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// A room is the goroutines that want one lock on the same clients. Only the one that
// has the turn makes attempts, so a release costs the same however many wait.
type room struct {
	*poll.Room
	servers   map[*engine.Client]*server // constant
	listening sync.Once
	turns     turns

	// These belong to the waiter that has the turn.
	selfWait engine.SelfWait
	nextAt   time.Time // the end of the pause that is under way, if one is

	mu   sync.Mutex // guards news
	news news
}

// news is what a room's latest attempts met.
type news struct {
	attempt  *attempt
	at       time.Time // when it ended
	obstacle error
	outage   retry.Outage
	failures int // in a row
	splits   int // attempts in a row that got a minority, and met the same holder on another server
	// obstructed is how long it kept a minority from the others.
	obstructed time.Duration
}

func (q *quorum) enterRoom() (_ *room, leave func()) {
	return poll.Enter(q.clients[0].Rooms, "redlock:"+q.Scope+":"+q.Name, q.newRoom)
}

func (q *quorum) newRoom(r *poll.Room) *room {
	servers := make(map[*engine.Client]*server, len(q.clients))
	for _, c := range q.clients {
		servers[c] = new(server)
	}
	return &room{Room: r, servers: servers}
}

// listen is put off until someone has to wait, so a free lock costs no subscription.
func (r *room) listen(q *quorum) {
	r.listening.Do(func() {
		for i := range q.nodes {
			r.Listen(q.clients[i].Hub, q.nodes[i].ReleaseChannel())
		}
	})
}

func (r *room) latest() news {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.news
}

// roundTrip is how long that many servers take to answer. It leaves out any that never has.
func (r *room) roundTrip(servers int) time.Duration {
	var trips []time.Duration
	for _, s := range r.servers {
		if took := s.roundTrip(); took > 0 {
			trips = append(trips, took)
		}
	}
	if len(trips) == 0 {
		return 0
	}
	slices.Sort(trips)
	return trips[min(servers, len(trips))-1]
}

// note records the outcome of an attempt. To the other waiters, one that won or was
// too late for its own lease is a holder in their way.
func (r *room) note(a *attempt, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := news{attempt: a, at: time.Now(), obstacle: err}
	if err != nil {
		if n.failures = r.news.failures + 1; a.gotAny() {
			n.obstructed = min(time.Since(a.start), longGrace)
			if holder, busy := errors.AsType[errs.Busy](err); busy {
				if n.splits = 1; errors.Is(r.news.obstacle, holder) {
					n.splits += r.news.splits
				}
			}
		}
	}
	if err == nil || errors.Is(err, errs.ErrLate) {
		n.obstacle = errs.Busy(a.owner)
	} else if errs.IsOutage(err) {
		n.outage = r.news.outage
		n.outage.Add(err)
	}
	r.news = n
}

// answersFor reports whether the room's attempts can stand for the first one of a newcomer
// who may wait that long. Its own would only take servers from those that have a chance.
// An outage may be over, so it stands only for a caller who will see further attempts.
func (r *room) answersFor(wait time.Duration) bool {
	n := r.latest()
	return n.obstacle != nil && r.turns.taken() && time.Since(n.at) < wait && (n.outage.Err == nil || wait >= poll.Every/2)
}
