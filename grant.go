package keyhold

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/lease"
)

// A sharedGrant is one grant from Redis, and the holds that share it: the outermost
// and those that re-enter it. Redis lets go with the last of them.
type sharedGrant struct {
	// These are set before Lock returns, and constant from then on.
	grant engine.Grant
	lease *lease.Lease
	parts *parts // of a multi-lock

	mu         sync.Mutex // guards the fields below, and those of its holds
	outermost  Hold
	downgraded *Hold
	count      engine.Count // of the holds whose work may be running
	keepUntil  *time.Time   // the latest end of a MinHold

	// What has been logged, so that each trouble is logged once.
	contextEnded    *time.Time
	failing, hinted bool
}

// awaitGrant completes an attempt that re-enters nothing.
func (h *Hold) awaitGrant(ctx context.Context, o engine.Options) error {
	s := h.shared
	if err := s.grant.Await(ctx, o.Deadline); err != nil {
		return err
	}
	h.fence, s.lease = s.grant.Fence(), s.grant.Lease()
	multi, isMulti := s.grant.(interface{ Parts() []*Hold })
	if isMulti {
		s.parts = &parts{holds: multi.Parts()}
		h.depth += h.lock.Held(ctx).orReleased().depth
	}
	s.mu.Lock()
	h.count()
	s.mu.Unlock()
	for part := range h.eachPart {
		part.becomePartOf(h)
	}
	if isMulti {
		h.startLimit(o) // its members may all be fakes
	}
	return nil
}

func (s *sharedGrant) countOf(access engine.Access) *int {
	if access == engine.Shared {
		return &s.count.Shared
	}
	return &s.count.Exclusive
}

// count needs the mutex.
func (h *Hold) count() {
	holdTransitions.Move(&h.state, granted)
	*h.shared.countOf(h.lock.Access)++
}

// uncount tells Redis that a hold is over, and releases the grant with the last.
// It needs the mutex.
func (h *Hold) uncount() engine.Receipt {
	s := h.shared
	*s.countOf(h.lock.Access)--
	switch {
	case s.count != engine.Count{}:
		return s.recount()
	case s.keepUntil != nil && time.Now().Before(*s.keepUntil):
		return s.grant.Release(*s.keepUntil)
	}
	return s.grant.Release(time.Time{})
}

// recount needs the mutex, which keeps the counts in order.
func (s *sharedGrant) recount() engine.Outcome {
	outcome := engine.NewOutcome()
	s.grant.Recount(s.count, engine.ReportFunc(func(err error) {
		if errors.Is(err, ErrLost) {
			s.lease.End(err)
		}
		outcome.Report(err)
	}))
	return outcome
}

// keep applies MinHold, from now.
func (h *Hold) keep(d time.Duration) {
	if d == 0 {
		return
	}
	s, until := h.shared, time.Now().Add(d)
	s.mu.Lock()
	if s.keepUntil == nil || until.After(*s.keepUntil) {
		s.keepUntil = &until
	}
	s.mu.Unlock()
	for part := range h.eachPart {
		part.keep(d)
	}
}
