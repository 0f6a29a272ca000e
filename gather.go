package keyhold

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
)

// The members tried at once. After a miss the window starts small again, so
// that many busy members do not each cost a try of all the rest.
const (
	widestWindow   = 1024
	narrowedWindow = 16
)

// outagePause lies between two rounds of confirmations that failed.
const outagePause = 20 * time.Millisecond

// A gathering is one attempt to take every member of a group.
//
// It waits for a member only while all that it holds sorts strictly before that
// one, so no two gatherings can wait for each other.
type gathering struct {
	members []*locker
	holds   []*Hold // nil where the member is not held
	request request
	waited  bool

	// Closing any member's client ends every wait.
	waiting   context.Context
	interrupt context.CancelFunc
	clients   map[*engine.Client]struct{}
	over      chan struct{}
}

// gather may return a hold that has ended, which the caller discards.
func (l *locker) gather(ctx context.Context, r request) (*Hold, error) {
	g := &gathering{members: l.group.members, holds: make([]*Hold, len(l.group.members)), request: r}
	g.request.gathering = true
	g.attach(ctx)
	defer g.leave()
	err := g.takeAll(ctx)
	if err == nil {
		err = g.confirm(g.waiting, r)
	}
	if g.waiting.Err() != nil && ctx.Err() == nil {
		err = ErrClosed
	}
	if err != nil {
		discard(g.holds...)
		return nil, err
	}
	whole := l.newOutermost(ctx, FromContext(ctx))
	whole.tenure.parts = &parts{holds: g.holds}
	if outer := l.Held(ctx); outer != nil {
		whole.depth = outer.depth + 1
	}
	for _, h := range g.holds {
		h.enclosing = whole // so that a part's context re-enters its siblings
		h.startLimit(r)
	}
	for _, h := range g.holds {
		h.tenure.mu.Lock()
		h.whole = whole
		h.tenure.mu.Unlock()
	}
	return whole, nil
}

func (g *gathering) takeAll(ctx context.Context) error {
	for next, window := 0, widestWindow; next < len(g.members); {
		end := min(next+window, len(g.members))
		missed, err := g.try(ctx, next, end)
		if err == nil {
			next, window = end, min(2*window, widestWindow)
			continue
		}
		peers := g.firstWithKeyOf(missed)
		if g.inOwnWay(err, peers) {
			return failure("lock", g.members[missed].Name, engine.Invalid("two members exclude each other on one key"))
		}
		if g.request.overdue() || !errors.Is(err, ErrBusy) && !errors.Is(err, ErrUnavailable) && !errors.Is(err, errAgain) {
			return err
		}
		if err := g.waitFor(ctx, missed, peers, end); err != nil {
			return err
		}
		next, window = peers, max(narrowedWindow, missed-peers+1)
	}
	return nil
}

// try makes one attempt at each member from..to that is not held, all at once,
// and returns the first that failed.
func (g *gathering) try(ctx context.Context, from, to int) (missed int, err error) {
	once := g.request
	once.try, once.deadline = true, time.Time{}
	type attempt struct {
		hold *Hold
		err  error
	}
	attempts := make([]attempt, to-from)
	for i := range attempts {
		if g.holds[from+i] == nil {
			attempts[i].hold, attempts[i].err = g.members[from+i].begin(ctx, once)
		}
	}
	for i, a := range attempts {
		if a.hold != nil {
			if a.err = a.hold.await(g.waiting, once); a.err == nil {
				g.holds[from+i] = a.hold
			}
		}
		if a.err != nil && err == nil {
			missed, err = from+i, g.members[from+i].refusal(ctx, a.err)
		}
	}
	return missed, err
}

func (g *gathering) sameKey(i, j int) bool {
	a, b := g.members[i], g.members[j]
	return a.Prefix+a.Name == b.Prefix+b.Name
}

// firstWithKeyOf finds the members that have one key on different clients.
// Other processes may put those in another order.
func (g *gathering) firstWithKeyOf(i int) int {
	for i > 0 && g.sameKey(i-1, i) {
		i--
	}
	return i
}

// inOwnWay reports whether the holder in err is one of the members from peers
// on, which happens when two clients lead to one server.
func (g *gathering) inOwnWay(err error, peers int) bool {
	holder, busy := errors.AsType[engine.Busy](err)
	for i := peers; busy && i < len(g.holds) && g.sameKey(i, peers); i++ {
		if h := g.holds[i]; h != nil && h.outer == nil && h.lock.Access != engine.Permit && h.Owner() == string(holder) {
			return true
		}
	}
	return false
}

// waitFor lets go of the members from..to, and waits for the one that was missed.
func (g *gathering) waitFor(ctx context.Context, missed, from, to int) error {
	departAll(g.holds[from:to])
	clear(g.holds[from:to])
	if tied := from < missed || missed+1 < len(g.members) && g.sameKey(missed, missed+1); tied && g.waited {
		// Two gatherings could otherwise trade these members for ever.
		time.Sleep(rand.N(5 * time.Millisecond))
	}
	g.waited = true
	h, err := g.members[missed].acquire(g.waiting, g.request)
	if err != nil {
		return err
	}
	h.tenure.mu.Lock()
	defer h.tenure.mu.Unlock()
	g.holds[missed], h.parent = h, ctx
	return nil
}

func (g *gathering) attach(ctx context.Context) {
	g.waiting, g.interrupt = context.WithCancel(ctx)
	g.clients, g.over = map[*engine.Client]struct{}{}, make(chan struct{})
	for _, m := range g.members {
		for _, c := range m.target.Clients() {
			g.clients[c] = struct{}{}
		}
	}
	for c := range g.clients {
		if !c.Attach(g) {
			g.interrupt()
		}
	}
}

// Closed implements [engine.Guest]. It returns once the members that were taken
// are being released, so that Close waits for that.
func (g *gathering) Closed() {
	g.interrupt()
	select {
	case <-g.over:
	case <-time.After(tidyWait):
	}
}

func (g *gathering) leave() {
	for c := range g.clients {
		c.Detach(g)
	}
	g.interrupt()
	close(g.over)
}

// confirm asks Redis again for members that were taken a while ago, and starts
// their limit. A member that is gone ends by itself.
func (g *gathering) confirm(ctx context.Context, r request) error {
	if !g.waited && r.limit() == 0 {
		return nil
	}
	unconfirmed := slices.DeleteFunc(slices.Clone(g.holds), func(h *Hold) bool { return h.outer != nil })
	for began := time.Now(); len(unconfirmed) > 0; {
		var failed []*Hold
		for window := range slices.Chunk(unconfirmed, 16*widestWindow) {
			for i, err := range restart(ctx, window, r) {
				switch h := window[i]; {
				case err == nil:
				case errors.Is(err, ErrLost):
					h.tenure.Ended(h.tenure.why(err))
					return nil
				case errors.Is(err, ErrUnavailable) && !r.overdue() && time.Since(began) < h.lock.TTL:
					failed = append(failed, h)
				default:
					return h.lock.refusal(ctx, err)
				}
			}
		}
		if unconfirmed = failed; len(failed) > 0 {
			time.Sleep(outagePause)
		}
	}
	return nil
}

func restart(ctx context.Context, holds []*Hold, r request) []error {
	receipts, outcomes := make([]engine.Receipt, len(holds)), make([]error, len(holds))
	for i, h := range holds {
		receipts[i] = h.tenure.grant.Restart(r.terms(h.lock.TTL))
	}
	deadline := time.Now().Add(2 * engine.Patience)
	for i, receipt := range receipts {
		if outcomes[i] = receipt.Wait(ctx, deadline); outcomes[i] != nil && ctx.Err() != nil {
			outcomes[i] = ctx.Err()
		}
	}
	return outcomes
}
