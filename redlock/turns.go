package redlock

import (
	"container/list"
	"sync"
	"time"
)

// turns says which of a room's waiters makes the attempts: the oldest that has time to use
// the lock. Under overload the very oldest is always about to give up.
type turns struct {
	mu      sync.Mutex // guards the fields below, and those of each place
	current *place
	early   list.List // of places, oldest first
	late    list.List // of places that have been passed over; the last has the most time
}

// A place is one waiter's among the turns.
type place struct {
	lateFrom time.Time     // when it has too little time left
	called   chan struct{} // has a value once it is given the turn
	in       *list.List    // nil unless it waits for the turn
	element  *list.Element
}

func (p *place) isLate() bool { return time.Now().After(p.lateFrom) }

func (p *place) moveTo(l *list.List) {
	if p.in != nil {
		p.in.Remove(p.element)
	}
	if p.in = l; l != nil {
		p.element = l.PushBack(p)
	}
}

func (t *turns) taken() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current != nil
}

// join puts p at the back. If p has the turn, it gives that up.
func (t *turns) join(p *place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.moveTo(&t.early); t.current == nil || t.current == p {
		t.callNext()
	}
}

func (t *turns) leave(p *place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.moveTo(nil); t.current == p {
		t.callNext()
	}
}

// yield passes on the turn of p if p is late and another is not, and reports whether it did.
func (t *turns) yield(p *place) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !p.isLate() || t.firstEarly() == nil {
		return false
	}
	p.moveTo(&t.late)
	t.callNext()
	return true
}

// firstEarly needs the mutex.
func (t *turns) firstEarly() *place {
	for t.early.Len() > 0 {
		p := t.early.Front().Value.(*place)
		if !p.isLate() {
			return p
		}
		p.moveTo(&t.late)
	}
	return nil
}

// callNext needs the mutex.
func (t *turns) callNext() {
	if t.current = t.firstEarly(); t.current == nil && t.late.Len() > 0 {
		t.current = t.late.Back().Value.(*place)
	}
	if t.current != nil {
		t.current.moveTo(nil)
		t.current.called <- struct{}{}
	}
}
