package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// A client's state only ever moves down this list.
type clientState uint8

const (
	open     clientState = iota
	draining             // Close waits for the releases that are under way
	closed               // Close has given up on Redis, so nothing is retried
)

// Closing is closed when Close begins.
func (c *Client) Closing() <-chan struct{} { return c.closing }

// Close fails the waiters, ends the holds without freeing them, and waits for
// the releases that are under way.
func (c *Client) Close() {
	c.closeOnce.Do(func() {
		timeout := time.NewTimer(Patience)
		defer timeout.Stop()
		c.endAll()
		c.Hub.Close()
		c.locked(c.finishOne)
		select {
		case <-c.drained:
		case <-timeout.C:
		}
		c.locked(func() { c.state = closed })
		// A timer that was left running would keep the client in memory.
		c.clock.Flush()
		c.locked(c.runErrands)
		c.Watchdog.Sweep()
		c.Transport.Close()
	})
}

// endAll goes by age, so that the same history sends the same calls.
func (c *Client) endAll() {
	c.mu.Lock()
	defer c.unlock()
	c.state = draining
	close(c.closing)
	for _, r := range slices.SortedFunc(maps.Values(c.requests), func(a, b *request) int { return cmp.Compare(a.token.serial, b.token.serial) }) {
		if r.dismissAll(errs.ErrClosed); r.state == held {
			c.post(ReportFunc(r.lease.End), errs.ErrClosed)
		}
	}
	for _, g := range slices.SortedFunc(maps.Keys(c.guests), func(a, b *guest) int { return cmp.Compare(c.guests[a], c.guests[b]) }) {
		c.post(g.end, errs.ErrClosed)
	}
	c.inbox.close()
}

// finishOne counts off a release or a guest.
func (c *Client) finishOne() {
	if c.unfinished--; c.unfinished == 0 && len(c.drained) == 0 {
		c.drained <- struct{}{}
	}
}

// A guest is a wait or a hold that spans clients, so that no one of them drives it.
type guest struct{ end ReportFunc }

// Attach makes its caller a guest of the clients: end is called with ErrClosed when any
// of them closes, or at once if one has. It must not block. Close then waits for detach,
// so that it also sees the releases that the guest starts before that. Detaching twice
// does nothing.
func Attach(clients []*Client, end func(cause error)) (detach func()) {
	g := &guest{end}
	for _, c := range clients {
		c.locked(func() {
			if c.state != open {
				c.post(g.end, errs.ErrClosed)
			} else if c.guests[g] == 0 {
				c.serial++
				c.guests[g], c.unfinished = c.serial, c.unfinished+1
			}
		})
	}
	return func() {
		for _, c := range clients {
			c.locked(func() {
				if c.guests[g] > 0 {
					delete(c.guests, g)
					c.finishOne()
				}
			})
		}
	}
}

// Later calls f after d with no mutex held, unless the client is closed by then.
func (c *Client) Later(d time.Duration, f func()) {
	c.mu.Lock()
	defer c.unlock()
	if c.state == open {
		c.clock.After(d, func() {
			if c.Ready(context.Background()) == nil {
				f()
			}
		})
	}
}
