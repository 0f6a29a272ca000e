// Package watchdog schedules the renewal of leases and reports their expiry.
//
// It knows nothing of what grants a lease. The holder sends its own requests
// and tells the Watchdog which of them were confirmed. One timer serves any
// number of leases, and no goroutine runs while nothing is due.
package watchdog

import (
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

// A Holder hears from the Watchdog about one lease. Its methods are called
// with no mutex held. They must not block, since other leases wait behind them.
type Holder interface {
	// Renew asks for a renewal request to be sent. It is called a third into
	// the term, and then repeatedly until a renewal is confirmed or the lease ends.
	Renew()
	// Expire reports that the lease ran out. It is called at most once per Start.
	Expire()
}

// A Watchdog watches leases. The zero value is ready for concurrent use.
type Watchdog struct {
	clock alarm.Clock
	mu    sync.Mutex // guards each watched Lease but for its validity
}

// Start watches l for h, valid for the term t. Starting a lease that is being
// watched replaces its term, even by a shorter one.
func (w *Watchdog) Start(l *Lease, h Holder, t Term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.holder = h; l.watchdog != w {
		l.watchdog, l.timer.Bell = w, (*bell)(l)
	}
	l.begin(t)
	w.place(l)
}

// Confirm records a confirmed renewal. It never shortens the lease, so replies
// may come in any order. It reports false if the lease has already ended: a
// lease that ran out is not revived.
func (w *Watchdog) Confirm(l *Lease, t Term) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.holder == nil || !l.Valid() {
		return false
	}
	if t.Until().After(l.Until()) {
		l.begin(t)
	} else if t.Final {
		l.renewAt = never
	}
	w.place(l)
	return true
}

// RenewIn brings the next renewal of l forward to at most d from now.
func (w *Watchdog) RenewIn(l *Lease, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.holder != nil {
		l.renewAt = min(l.renewAt, alarm.Now()+d)
		w.place(l)
	}
}

// Stop ends the watch on l. A call to its Holder that is already under way may
// still arrive.
func (w *Watchdog) Stop(l *Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.holder = nil
	w.clock.Stop(&l.timer)
}

// Sweep does what is due now, and stops the timer if no lease is left. Stop leaves
// the timer set, since that is cheaper, so an owner that is done with the Watchdog
// calls Sweep to let it be collected.
func (w *Watchdog) Sweep() { w.clock.Sweep() }

func (w *Watchdog) place(l *Lease) {
	w.clock.Stop(&l.timer)
	w.clock.By(&l.timer, min(l.renewAt, l.end()))
}

// bell keeps Ring out of the public methods of Lease.
type bell Lease

func (b *bell) Ring() {
	l, now, tell := (*Lease)(b), time.Now(), func() {}
	l.watchdog.mu.Lock()
	switch {
	case l.holder == nil:
	case !l.validAt(now):
		tell, l.holder = l.holder.Expire, nil
	case l.renewAt <= alarm.At(now):
		tell, l.renewAt = l.holder.Renew, alarm.At(now)+l.retry
	}
	if l.holder != nil {
		l.watchdog.place(l)
	}
	l.watchdog.mu.Unlock()
	tell()
}
