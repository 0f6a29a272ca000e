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
func InitOver[M Member](l *Lease, store Store, all []M) {
	l.store, l.members = store, &members{all: make([]Member, len(all))}
	for i, member := range all {
		l.members.all[i] = member
	}
}

func (m *members) err() error {
	if until := m.validUntil.Load(); until != nil && !watchdog.Passed(*until) {
		return nil
	}
	m.validUntil.Store(new(m.until()))
	for _, member := range m.all {
		if err := member.Err(); err != nil {
			return err
		}
	}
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
