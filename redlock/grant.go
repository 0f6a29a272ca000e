package redlock

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
	"github.com/keyhold-go/keyhold/internal/poll"
)

// repairEvery is how soon a server that someone else has is tried again.
const repairEvery = 100 * time.Millisecond

// wipedGrace is how long the other servers have to make up a majority once one has lost the lock.
const wipedGrace = 500 * time.Millisecond

var errSplit = errs.Unavailable(errors.New("no majority of the servers confirmed it"))

// A grant is the [engine.Grant] of a Mutex, and the store of its lease. acquire.go gets
// it, and this file keeps it on a majority.
//
// Its tokens are released only when the grant is over. That is what lets it
// take a server back under the same owner: no stale release can be on its way.
type grant struct {
	*quorum
	options  engine.Options
	settings lease.Settings
	holder   lease.Holder
	lease    lease.Lease

	// These are set before the lease starts, and constant from then on.
	detach func() // from the clients
	room   *room  // in which it was won
	won    *attempt
	fence  int64

	// splits counts the renewals in a row that found a server wiped, and that no majority confirmed.
	splits atomic.Int32

	mu    sync.Mutex // guards count, and keeps the calls that store it in order
	count engine.Count
}

// Begin implements [engine.Target]. The work is Await's.
func (q *quorum) Begin(o engine.Options, holder lease.Holder) engine.Grant {
	g := &grant{quorum: q, options: o, settings: o.Settings(q.TTL), holder: holder}
	g.settings.Reassert = true
	g.lease.Init(&q.clients[0].Watchdog, g, g.settings)
	return g
}

func (g *grant) hold(a *attempt, fence int64) error {
	g.won, g.fence = a, fence
	err := g.lease.Start(g.holder, a.start, g.settings.Length)
	g.lease.RenewIn(repairEvery) // it may have only a bare majority
	for i := 0; err == nil && i < len(a.shares); i++ {
		a.shares[i].Watch(&g.lease)
	}
	return err
}

// Fence implements [engine.Grant].
func (g *grant) Fence() int64 { return g.fence }

// Owner implements [engine.Grant].
func (g *grant) Owner() string { return g.won.owner }

// Lease implements [engine.Grant].
func (g *grant) Lease() *lease.Lease { return &g.lease }

// Ended implements [lease.Store]. After a loss it frees the servers that still have the lock.
func (g *grant) Ended(cause error) {
	if g.detach(); errors.Is(cause, errs.ErrLost) {
		g.clients[0].Later(g.lease.Margin(), func() { g.Release(time.Time{}) })
	}
}

// Renew implements [lease.Store]. It asks every server. Once a majority has confirmed,
// and only then, it takes back the servers that no longer have the lock.
func (g *grant) Renew(length time.Duration, done func(error)) {
	until := time.Now().Add(length)
	repair := g.won.onSecond(func(s *share) { g.repair(s, until) })
	var wiped atomic.Bool
	b := g.ballot(length, func(t tally) {
		err := g.judge(t, wiped.Load())
		done(err)
		for i := 0; err == nil && i < len(g.nodes); i++ {
			repair(i)
		}
	})
	for i := range g.won.shares {
		s := &g.won.shares[i]
		s.Renew(length, func(err error) {
			if err == nil {
				s.confirmed(until)
			} else if errors.Is(err, errs.ErrGone) {
				wiped.CompareAndSwap(false, s.had.Load())
				if s.until.Swap(nil) != nil {
					g.clients[0].Later(wipedGrace, g.endIfOutnumbered)
				}
				repair(i)
			}
			b.Report(err)
		})
	}
}

// judge returns the outcome of a renewal. A server that has lost the lock, and others
// that do not say, may add up to a majority for someone else. One such round can be a
// passing fault, and two are a loss.
func (g *grant) judge(t tally, wiped bool) error {
	err := t.err(errSplit)
	if err == nil || !wiped {
		g.splits.Store(0)
	} else if g.splits.Add(1) > 1 {
		return errs.ErrGone
	}
	return err
}

// endIfOutnumbered follows a server's loss of the lock. If that was part of a bare
// majority, the holder must hear within the server's pause, and a renewal would wait
// far longer for one that is silent.
func (g *grant) endIfOutnumbered() {
	if g.won.lasting() < g.majority() {
		g.lease.End(errs.ErrGone)
	}
}

func (g *grant) repair(s *share, until time.Time) {
	left := time.Until(until)
	if g.lease.Err() != nil || left <= 0 {
		return
	}
	s.Retake(left, func(taken engine.Taken) {
		if taken.Err != nil {
			g.lease.RenewIn(repairEvery)
			return
		}
		s.confirmed(until)
		s.Raise(g.fence, func(error) {}) // a majority has it already
		g.catchUp(s.Token)
	})
}

// catchUp gives the count to a server that has granted the lock after a re-entry.
func (g *grant) catchUp(token *engine.Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.count.Exclusive > 1 {
		token.Recount(g.count, engine.Done)
	}
}

// Recount implements [engine.Grant].
func (g *grant) Recount(count engine.Count, to engine.Reporter) {
	b := g.lenientBallot(to)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count = count
	for i := range g.won.shares {
		g.won.shares[i].Recount(count, b)
	}
}

// Release implements [engine.Grant].
func (g *grant) Release(keepUntil time.Time) engine.Receipt {
	g.lease.Release()
	outcome := engine.NewOutcome()
	b := g.lenientBallot(engine.ReportFunc(func(err error) {
		g.room.Wake() // its waiters may be unable to hear the servers
		outcome.Report(err)
	}))
	for i := range g.won.shares {
		g.won.shares[i].release(keepUntil, b)
	}
	g.detach()
	return outcome
}

// lenientBallot is one that a split does not fail: whether the lock is still held is
// for renewal to settle.
func (g *grant) lenientBallot(to engine.Reporter) *ballot {
	return g.ballot(poll.Deaf, func(t tally) { to.Report(t.err(nil)) })
}
