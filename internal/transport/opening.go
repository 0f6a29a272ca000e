package transport

import "time"

// An opening is what may leave now.
type opening struct {
	room  int
	least Priority
	ahead int // in flight, but for the groups that seem to be on a dead connection
}

// opening lets some renewals past a full window. On a server that is busy with others'
// calls too, a group of their own is answered soonest.
func (l *lanes) opening() (o opening) {
	lanes, renewing := width, 0
	if l.queue.list(Handover).len > 0 {
		lanes += spareLanes
	}
	if l.queue.len == 0 || len(l.busy)-l.stalled >= lanes {
		return o
	}
	most := farGroup
	for _, b := range l.busy {
		if !b.stalled || time.Since(b.since) < l.window.patience() {
			if o.ahead += len(b.calls); b.renews {
				renewing += len(b.calls)
			}
		} else if !b.since.Before(l.progress) {
			most = narrowGroup // nothing has overtaken it, so it may be the server that is slow
		}
	}
	if o.room, o.least = min(l.window.room(o.ahead-renewing, l.queue.len), most), Background; o.room == 0 && l.queue.hasRenewals() {
		o.room, o.least = l.window.renewalRoom(renewing), Renewal
	}
	return o
}
