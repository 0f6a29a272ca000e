package keyhold

import (
	"cmp"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
)

// downgrade turns write into a hold of l, the shared side of the same lock.
func (l *locker) downgrade(write *Hold) (returned *Hold, _ error) {
	read, receipt, err := l.takeOver(write)
	if err != nil {
		return nil, failure("downgrade", l.Name, err)
	}
	defer read.discardUnless(&returned)
	began := l.reportWaiting(read.parent)
	write.reportEnd(nil)
	// While Redis has not heard, it still has the write hold, which covers a read.
	engine.WaitFor(receipt, engine.Patience)
	if err := read.Err(); err != nil {
		l.observe(read.parent, EventRefused, nil, began, err)
		return nil, err
	}
	read.reportAcquired(began)
	return read, nil
}

// takeOver counts the read before it uncounts the write, so that the grant is never released.
func (l *locker) takeOver(write *Hold) (*Hold, engine.Receipt, error) {
	if err := cmp.Or(l.Err, write.Err()); err != nil {
		return nil, nil, err
	}
	s := write.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case write.lock.ID != l.ID || write.lock.Access != engine.Exclusive:
		return nil, nil, errs.Invalid("the hold is not a write hold of this lock")
	case write.outer != nil || write.whole.Load() != nil || s.count.Exclusive > 1:
		return nil, nil, errs.Invalid("the hold is nested, has a nested write hold open, or is part of a multi-lock")
	case write.cause.Load() != nil:
		return nil, nil, *write.cause.Load()
	}
	write.end(unlocked, &errs.ErrReleased)
	s.downgraded = &Hold{lock: l, parent: write.parent, enclosing: write.enclosing, shared: s, depth: 1, fence: write.fence}
	s.downgraded.count()
	return s.downgraded, write.uncount(), nil
}
