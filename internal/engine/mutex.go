package engine

import (
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

// This file has the ways to run under the client's one mutex, and to get out from under it.

// A post is an outcome that waits for the mutex to be released. Its receiver may
// then call back, and a goroutine that was woken sooner would only queue for the
// mutex behind the rest of its group.
type post struct {
	to  Reporter
	err error
}

func (c *Client) post(to Reporter, err error) { c.posts = append(c.posts, post{to, err}) }

// unlock releases the mutex, and then delivers what was posted under it, in order.
func (c *Client) unlock() {
	posts := c.posts
	c.posts = nil
	c.mu.Unlock()
	for _, p := range posts {
		p.to.Report(p.err)
	}
}

func (c *Client) locked(f func()) {
	c.mu.Lock()
	defer c.unlock()
	f()
}

// after runs f under the mutex once d has passed, or when the client has closed.
func (c *Client) after(d time.Duration, f func()) *alarm.Timer {
	return c.clock.After(d, func() { c.soon(f) })
}

// errands is the work that soon has put off.
type errands struct {
	mu   sync.Mutex
	todo []func()
}

// soon runs f under the mutex, but does not wait for that. It is for the goroutines that
// serve all holds and waiters, such as the watchdog's. Behind thousands of callers they
// would get one turn in thousands, and renewals would fall behind.
func (c *Client) soon(f func()) {
	c.errands.mu.Lock()
	if len(c.errands.todo) == 0 && c.mu.TryLock() {
		c.errands.mu.Unlock()
		defer c.unlock()
		f()
		return
	}
	defer c.errands.mu.Unlock()
	if c.errands.todo = append(c.errands.todo, f); len(c.errands.todo) == 1 {
		go c.locked(c.runErrands)
	}
}

func (c *Client) runErrands() {
	c.errands.mu.Lock()
	todo := c.errands.todo
	c.errands.todo = nil
	c.errands.mu.Unlock()
	for _, f := range todo {
		f()
	}
}

// guard is the client's mutex as a sync.Locker, under which every call's Done runs.
type guard Client

func (g *guard) Lock()   { g.mu.Lock() }
func (g *guard) Unlock() { (*Client)(g).unlock() }
