package engine

import (
	"fmt"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// maxCalls is five times the largest multi-lock, and far more than a service has requests.
const maxCalls = 500_000

// Admit counts a caller in, or says that the client has MaxCalls under way. Unless it
// fails, Leave must follow. Holds do not count, and nothing that keeps or frees one is refused.
func (c *Client) Admit() error {
	if c.calls.Add(1) > c.MaxCalls {
		c.Leave()
		return errs.Unavailable(errs.Overloaded(fmt.Sprintf("it has reached its limit of %d calls under way", c.MaxCalls)))
	}
	return nil
}

// Leave counts a caller out.
func (c *Client) Leave() { c.calls.Add(-1) }
