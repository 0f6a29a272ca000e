package engine

import (
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// A post is an outcome that waits for the mutex to be released. A goroutine that
// was woken sooner would only queue for the mutex behind the rest of its group.
type post struct {
	to  Reporter
	err error
}

var postBuffers = sync.Pool{New: func() any { return new([]post) }}

func (c *Client) post(to Reporter, err error) {
	if c.posts == nil {
		c.posts = postBuffers.Get().(*[]post)
	}
	*c.posts = append(*c.posts, post{to, err})
}

// unlock releases the mutex, and then does what must not be done under it.
// Holders hear of a loss before any waiter is let in.
func (c *Client) unlock() {
	later, posts := c.later, c.posts
	c.later, c.posts = nil, nil
	c.mu.Unlock()
	for _, f := range later {
		f()
	}
	if posts != nil {
		for _, p := range *posts {
			p.to.Report(p.err)
		}
		clear(*posts)
		*posts = (*posts)[:0]
		postBuffers.Put(posts)
	}
}

// guard is the client's mutex as a sync.Locker.
type guard Client

func (g *guard) Lock()   { g.mu.Lock() }
func (g *guard) Unlock() { (*Client)(g).unlock() }

// guarded makes the Done of call run under the mutex.
func (c *Client) guarded(call *transport.Call) *transport.Call {
	call.Guard = (*guard)(c)
	return call
}

// send queues a call whose Done runs under the mutex.
func (c *Client) send(call *transport.Call) { c.Transport.Send(c.guarded(call)) }

// after runs f under the mutex once d has passed.
func (c *Client) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.unlock()
		f()
	})
}
