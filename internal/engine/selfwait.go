package engine

import (
	"strings"
	"time"

	"go.uber.org/zap"
)

// SelfWait spots a caller that may be waiting for itself. The zero value is ready.
type SelfWait struct {
	holder string
	since  time.Time
	hinted bool
}

// Note takes who is in the way, about once a second. It logs once when one hold
// of c itself has been for a TTL.
func (s *SelfWait) Note(c *Client, name, holder string) {
	if holder != s.holder {
		*s = SelfWait{holder: holder, since: time.Now()}
	}
	if !s.hinted && time.Since(s.since) >= c.TTL && strings.HasPrefix(holder, c.id) {
		s.hinted = true
		go c.Logger.Warn("keyhold: long wait behind a hold of this same client; "+
			"if the waiter is that holder, lock again with the hold's context to re-enter",
			zap.String("name", name), zap.String("owner", holder))
	}
}
