package multilock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/retry"
)

// waitFor takes member i. If that is stuck, the members before it are let go while the
// wait goes on, and are then the next to be tried.
func (g *grant) waitFor(i int) error {
	if !g.hasLetGo && g.knownStuck(i) {
		defer stalls.join(g.members[i].ID, false)()
	}
	if g.reach > 0 && !g.options.Overdue() { // a single attempt is no wait
		defer g.letGoIfStuck(i)()
	}
	if g.waits > 0 && g.hasPeer(i) {
		g.standBack()
	}
	g.waits++
	return g.takeAlone(i, g.options)
}

// waitAfterMiss follows a try that failed with miss, and took that long. A grant that came
// too late for its lease may stay in Redis for as long again, and is no rival to report.
func (g *grant) waitAfterMiss(i int, miss error, took time.Duration) error {
	lapsed := time.Now().Add(took)
	err := g.waitFor(i)
	if holder, busy := errors.AsType[errs.Busy](err); busy && errors.Is(miss, errs.ErrLate) && time.Now().Before(lapsed) &&
		slices.ContainsFunc(g.clients, func(c *engine.Client) bool { return strings.HasPrefix(string(holder), c.ID()) }) {
		return miss
	}
	return err
}

// letGoIfStuck watches member i beside the wait for it. Until stop has returned, the slots
// of the members that are held may only be read.
func (g *grant) letGoIfStuck(i int) (stop func()) {
	held, patience := g.slots[:g.reach], g.patience()
	known := !g.hasLetGo && g.knownStuck(i)
	seen := !g.hasLetGo && g.sightings[i].stillFor() > g.leastPatience()
	ctx, cancel := context.WithCancel(g.ctx)
	done := make(chan struct{})
	var released engine.Receipt
	var releasedAt time.Time
	go func() {
		defer close(done)
		// A stream of callers that each had their patience would keep the members for ever.
		if !known && !seen && !g.awaitStall(ctx, i, patience) {
			return
		}
		defer stalls.join(g.members[i].ID, !known)()
		released, releasedAt = release(held), time.Now()
		<-ctx.Done()
	}()
	return func() {
		cancel()
		if <-done; released == nil {
			return
		}
		clear(held)
		g.holding.end(releasedAt)
		if g.next, g.hasLetGo = 0, true; g.reach > len(held) {
			g.holding.begin()
			_ = released.Wait(g.ctx, time.Now().Add(engine.CleanUpWait)) // or else the tries would meet these holds
		}
	}
}

// standBack keeps callers from trading the same members for ever. Its random pause
// grows to a second, since it has to outlast the others' round trips.
func (g *grant) standBack() {
	waiting, stop := g.options.UntilDeadline(g.ctx)
	defer stop()
	_ = retry.Sleep(waiting, g.retry.Jitter(2*time.Millisecond<<min(g.waits, 9))) // the wait that follows reports an end
}
