package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/internal/retry"
)

// contact tells a wrong address, which must not look like an outage, from one
// bad start, which must not look like a wrong address.
type contact struct {
	reached atomic.Bool // a server has answered

	mu       sync.Mutex // guards the fields below
	misses   int
	lastMiss time.Time
}

// miss counts a failed round trip. One fault counts once, however many it met.
func (c *contact) miss(began time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !began.Before(c.lastMiss) {
		c.misses, c.lastMiss = c.misses+retry.Cost(err), time.Now()
	}
}

func (c *contact) keepsMissing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.misses >= retry.Attempts
}
