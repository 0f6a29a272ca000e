package keyhold

import (
	"context"
	"time"
)

// EventType is what an [Event] reports.
type EventType string

// Every Waiting is followed by one Acquired or Refused, and every Acquired by
// one Released or Lost.
const (
	// EventWaiting starts a call to Lock, TryLock or Do.
	EventWaiting EventType = "waiting"
	// EventAcquired ends a call that got the lock.
	EventAcquired EventType = "acquired"
	// EventRefused ends a call that did not, for the reason in Err.
	EventRefused EventType = "refused"
	// EventRenewed reports a confirmed renewal.
	EventRenewed EventType = "renewed"
	// EventRenewalFailed reports a failed renewal, which will be tried again.
	EventRenewalFailed EventType = "renewal failed"
	// EventReleased reports an Unlock. Err is set if Redis has yet to confirm it.
	EventReleased EventType = "released"
	// EventLost ends a hold with [ErrLost] or [ErrClosed] in Err.
	EventLost EventType = "lost"
)

// An Event is something that happened to a lock, for [WithObserver]. A
// multi-lock is reported as one lock, except that renewals are its members'.
type Event struct {
	Type EventType
	// Context is the one that Lock was given, for its values.
	Context context.Context
	// Kind is the lock's package, such as "rlock".
	Kind string
	Name string
	// Hold is nil for EventWaiting and EventRefused.
	Hold *Hold
	// Duration is the time waited, for EventAcquired and EventRefused, and the
	// time held, for EventReleased and EventLost.
	Duration time.Duration
	Err      error
}
