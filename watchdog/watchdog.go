// Package watchdog schedules the renewal of leases and reports their expiry.
//
// It knows nothing of what grants a lease. The holder sends its own requests
// and tells the Watchdog which of them were confirmed. One timer serves any
// number of leases, and no goroutine runs while nothing is due.
package watchdog

import (
	"container/heap"
	"sync"
	"time"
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
	mu     sync.Mutex // guards these fields, and the schedule of every watched Lease
	leases schedule
	timer  *time.Timer
	armed  time.Duration // when the timer fires; never if it is not set
}

// Start watches l for h, valid for the term t. Starting a lease that is being
// watched replaces its term, even by a shorter one.
func (w *Watchdog) Start(l *Lease, h Holder, t Term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.holder = h
	l.begin(t)
	w.place(l)
}

// Confirm records a confirmed renewal. It never shortens the lease, so replies
// may come in any order. It reports false if the lease has already ended: a
// lease that ran out is not revived.
func (w *Watchdog) Confirm(l *Lease, t Term) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !l.watched() || !l.Valid() {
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
	if l.watched() {
		l.renewAt = min(l.renewAt, time.Since(origin)+d)
		w.place(l)
	}
}

// Stop ends the watch on l. A call to its Holder that is already under way may
// still arrive.
func (w *Watchdog) Stop(l *Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.watched() {
		heap.Remove(&w.leases, l.position-1)
	}
}

func (w *Watchdog) place(l *Lease) {
	l.due = min(l.renewAt, l.end())
	if l.watched() {
		heap.Fix(&w.leases, l.position-1)
	} else {
		heap.Push(&w.leases, l)
	}
	w.arm(l.due)
}

// arm only ever brings the timer forward. Most leases stop long before they
// are due, and one idle firing is cheaper than a reset for each.
func (w *Watchdog) arm(due time.Duration) {
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(due-time.Since(origin), w.fire)
	case due < w.armed:
		w.timer.Reset(due - time.Since(origin))
	default:
		return
	}
	w.armed = due
}

func (w *Watchdog) fire() {
	var expired, renewing []Holder
	w.mu.Lock()
	now := time.Now()
	elapsed := now.Sub(origin)
	for len(w.leases) > 0 && w.leases[0].due <= elapsed {
		l := w.leases[0]
		if !l.validAt(now) {
			heap.Pop(&w.leases)
			expired = append(expired, l.holder)
			continue
		}
		l.renewAt = elapsed + l.retry
		w.place(l)
		renewing = append(renewing, l.holder)
	}
	w.armed = never
	if len(w.leases) > 0 {
		w.arm(w.leases[0].due)
	}
	w.mu.Unlock()

	for _, h := range expired {
		h.Expire()
	}
	for _, h := range renewing {
		h.Renew()
	}
}
