package lease

import (
	"sync/atomic"
	"time"

	"github.com/keyhold-go/keyhold/watchdog"
)

// A Member is a hold that renews itself.
type Member interface {
	Err() error
	// ValidUntil is the zero time once the hold has ended.
	ValidUntil() time.Time
}

type members struct {
	all []Member
	// No member runs out before validUntil, so Err need not visit them all each
	// time. A member that is lost in any other way must End the lease.
	validUntil atomic.Pointer[time.Time]
}

// InitOver makes the lease last for as long as all of its members do. It is never renewed.
func (l *Lease) InitOver(store Store, all []Member) { l.store, l.members = store, &members{all: all} }

func (m *members) err() error {
	if until := m.validUntil.Load(); until != nil && !watchdog.Passed(*until) {
		return nil
	}
	until := m.until()
	if until.IsZero() {
		for _, member := range m.all {
			if err := member.Err(); err != nil {
				return err
			}
		}
	}
	m.validUntil.Store(&until)
	return nil
}

func (m *members) until() time.Time {
	earliest := time.Now().Add(Forever)
	for _, member := range m.all {
		if until := member.ValidUntil(); until.Before(earliest) {
			earliest = until
		}
	}
	return earliest
}
