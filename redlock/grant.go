package redlock

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/watchdog"
)

// repairEvery is how soon a server that someone else has is tried again.
const repairEvery = 100 * time.Millisecond

var errSplit = fmt.Errorf("%w: no majority of the servers confirmed it", engine.ErrUnavailable)

// A grant is the engine.Grant of a Mutex: acquire.go gets it, and this file keeps it.
//
// Its tokens are released only when the grant is over. That is what lets it
// take a server back under the same owner: no stale release can be on its way.
type grant struct {
	*quorum
	try      bool
	listener engine.Listener
	closed   chan struct{} // a client has been closed
	closing  sync.Once

	took []atomic.Int64 // the nanoseconds that each server took for its latest answer

	// These belong to Await.
	pauses     int
	obstructed time.Duration // how long the last attempt kept a minority

	// Set before Await returns, and constant from then on.
	won   *attempt
	fence int64

	validity watchdog.Lease
	cause    atomic.Pointer[error] // stored under mu

	mu        sync.Mutex // guards the fields below
	terms     engine.Terms
	limit     time.Time
	count     engine.Count
	latest    *attempt // written only by Await, which may read it freely
	holding   bool
	abandoned bool
	freed     bool
	splits    int // renewals in a row that found a server wiped, and that no majority confirmed
}

func (g *grant) watchdog() *watchdog.Watchdog { return &g.nodes[0].Client.Watchdog }

func (g *grant) attach() bool {
	for i := range g.nodes {
		if !g.nodes[i].Client.Attach(g) {
			return false
		}
	}
	return true
}

func (g *grant) detach() {
	for i := range g.nodes {
		g.nodes[i].Client.Detach(g)
	}
}

// Closed implements [engine.Guest].
func (g *grant) Closed() {
	g.end(engine.ErrClosed)
	g.closing.Do(func() { close(g.closed) })
	g.mu.Lock()
	a, holding := g.latest, g.holding
	g.mu.Unlock()
	if a != nil && !holding {
		a.undo() // now, so that Close waits for it
	}
}

func (g *grant) hold(a *attempt, fence int64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if cause := g.cause.Load(); cause != nil {
		return *cause
	}
	g.limit = g.terms.End(a.start)
	term := unending(g.terms.Next(a.start, g.limit))
	if watchdog.Passed(term.Until()) {
		return errSlow
	}
	g.won, g.fence, g.holding = a, fence, true
	g.watchdog().Start(&g.validity, g, term)
	g.watchdog().RenewIn(&g.validity, repairEvery) // it may have only a bare majority
	return nil
}

// unending keeps a fixed lease being asserted, though never extended, since
// that is how a restarted server is noticed.
func unending(term watchdog.Term) watchdog.Term {
	term.Final = term.Final && term.Length < repairEvery
	return term
}

// Fence implements [engine.Grant].
func (g *grant) Fence() int64 { return g.fence }

// Owner implements [engine.Grant].
func (g *grant) Owner() string { return g.won.owner }

// Until implements [engine.Grant].
func (g *grant) Until() time.Time { return g.validity.Until() }

// Check implements [engine.Grant].
func (g *grant) Check() error {
	if g.cause.Load() == nil && !g.validity.Valid() {
		g.Expire()
	}
	if cause := g.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Expire implements [watchdog.Holder].
func (g *grant) Expire() { g.end(engine.ErrExpired) }

// end tells the holder. After a loss it frees the servers that still have the
// lock, once the holder's margin is over.
func (g *grant) end(err error) {
	g.mu.Lock()
	tell := g.cause.CompareAndSwap(nil, &err) && g.holding
	margin := watchdog.Term{Length: g.terms.Lease}.Margin()
	g.mu.Unlock()
	if !tell {
		return
	}
	g.watchdog().Stop(&g.validity)
	g.listener.Ended(err)
	if errors.Is(err, engine.ErrLost) {
		time.AfterFunc(margin, func() { g.Release(time.Time{}) })
	}
}

// Abandon implements [engine.Grant].
func (g *grant) Abandon() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.abandoned = true
}

// Renew implements [watchdog.Holder].
func (g *grant) Renew() {
	g.renew(func(term watchdog.Term, err error) {
		if !term.Final && g.cause.Load() == nil {
			g.listener.Renewed(err)
		}
	})
}

// Restart implements [engine.Grant].
func (g *grant) Restart(terms engine.Terms) engine.Receipt {
	g.mu.Lock()
	g.terms, g.limit = terms, terms.End(time.Now())
	g.mu.Unlock()
	receipt := make(chan error, 1)
	g.renew(func(_ watchdog.Term, err error) { receipt <- err })
	return receipt
}

// renew asks every server. Once a majority has confirmed, and only then, it
// takes back the servers that no longer have the lock.
func (g *grant) renew(done func(watchdog.Term, error)) {
	g.mu.Lock()
	term, over := g.terms.Next(time.Now(), g.limit), g.abandoned || g.cause.Load() != nil
	g.mu.Unlock()
	if over {
		done(watchdog.Term{Final: true}, engine.ErrGone)
		return
	}
	// Whichever comes second, a server's refusal or the majority, starts its repair.
	signals := make([]atomic.Int32, len(g.won.tokens))
	signal := func(node int) {
		if signals[node].Add(1) == 2 {
			g.repair(node, term)
		}
	}
	var wiped atomic.Bool
	b := g.ballot(term.Length, func(t tally) {
		err := g.renewed(t, term, wiped.Load())
		for node := 0; err == nil && node < len(signals); node++ {
			signal(node)
		}
		done(term, err)
	})
	for node, token := range g.won.tokens {
		token.Renew(term.Length, func(err error) {
			if err == nil {
				g.won.had[node].Store(true)
			} else if errors.Is(err, engine.ErrGone) {
				wiped.CompareAndSwap(false, g.won.had[node].Load())
				signal(node)
			}
			b.Report(err)
		})
	}
}

func (g *grant) renewed(t tally, term watchdog.Term, wiped bool) error {
	err := t.err(errSplit)
	g.mu.Lock()
	if g.splits++; err == nil || !wiped {
		g.splits = 0
	}
	// A server that has lost it, and others that do not say, may add up to a
	// majority for someone else. One such round can be a passing fault.
	if g.splits > 1 {
		err = engine.ErrGone
	}
	g.mu.Unlock()
	if err == nil && !g.watchdog().Confirm(&g.validity, unending(term)) {
		err = engine.ErrExpired
	}
	if errors.Is(err, engine.ErrLost) {
		g.end(err)
	}
	return err
}

func (g *grant) repair(node int, term watchdog.Term) {
	left := time.Until(term.Sent.Add(term.Length))
	if g.cause.Load() != nil || left <= 0 {
		return
	}
	token := g.won.tokens[node]
	token.Take(left, func(taken engine.Taken) {
		if taken.Err != nil {
			g.watchdog().RenewIn(&g.validity, repairEvery)
			return
		}
		token.Raise(g.fence, func(error) {}) // a majority has it already
		g.catchUp(token)
	})
}

// catchUp gives the count to a server that has granted the lock after a re-entry.
func (g *grant) catchUp(token *engine.Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.count.Exclusive > 1 {
		token.Recount(g.count, g.ballot(0, func(tally) {}))
	}
}

// Recount implements [engine.Grant].
func (g *grant) Recount(count engine.Count) engine.Receipt {
	b, receipt := g.referendum()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count = count
	for _, token := range g.won.tokens {
		token.Recount(count, b)
	}
	return receipt
}

// Release implements [engine.Grant].
func (g *grant) Release(keepUntil time.Time) engine.Receipt {
	g.mu.Lock()
	again := g.freed
	g.freed = true
	g.cause.CompareAndSwap(nil, &engine.ErrReleased)
	g.mu.Unlock()
	if again {
		return nil
	}
	g.watchdog().Stop(&g.validity)
	b, receipt := g.referendum()
	for _, token := range g.won.tokens {
		token.Release(keepUntil, b)
	}
	g.detach()
	return receipt
}

// referendum is a ballot that a split does not fail: whether the lock is still
// held is for renewal to settle.
func (g *grant) referendum() (*ballot, engine.Receipt) {
	receipt := make(chan error, 1)
	return g.ballot(quickPoll, func(t tally) { receipt <- t.err(nil) }), receipt
}
