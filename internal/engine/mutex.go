package engine

import (
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// A post is an outcome that waits for the mutex to be released. Its receiver may
// then call back, and a goroutine that was woken sooner would only queue for the
// mutex behind the rest of its group.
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

// unlock releases the mutex, and then delivers what was posted under it, in order.
func (c *Client) unlock() {
	posts := c.posts
	c.posts = nil
	c.mu.Unlock()
	if posts != nil {
		for _, p := range *posts {
			p.to.Report(p.err)
		}
		clear(*posts)
		*posts = (*posts)[:0]
		postBuffers.Put(posts)
	}
}

func (c *Client) locked(f func()) {
	c.mu.Lock()
	defer c.unlock()
	f()
}

// after runs f under the mutex once d has passed, or when the client has closed.
func (c *Client) after(d time.Duration, f func()) *alarm.Timer {
	return c.clock.After(d, func() { c.locked(f) })
}

// guard is the client's mutex as a sync.Locker.
type guard Client

func (g *guard) Lock()   { g.mu.Lock() }
func (g *guard) Unlock() { (*Client)(g).unlock() }

// send queues a call whose Done runs under the mutex.
func (c *Client) send(call *transport.Call) {
	call.Guard = (*guard)(c)
	c.Transport.Send(call)
}
