package keyhold

import (
	"errors"
	"slices"
	"sync"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
)

// parts is the holds of a multi-lock's members. Package multilock takes and releases them.
type parts struct {
	holds []*Hold // in argument order

	indexed sync.Once
	byLock  map[engine.ID]*Hold
}

// Parts returns the holds of a multi-lock's members in argument order, each with
// its own fence. Members that name one lock share a hold, and a multi-lock among
// the members contributes its own. On any other hold it returns nil.
func (h *Hold) Parts() []*Hold {
	if p := h.orReleased().shared.parts; p != nil {
		return slices.Clone(p.holds)
	}
	return nil
}

// eachPart skips the members that are fakes, and have no hold.
func (h *Hold) eachPart(yield func(*Hold) bool) {
	if p := h.shared.parts; p != nil {
		for _, part := range p.holds {
			if part != nil && !yield(part) {
				return
			}
		}
	}
}

// find returns h or its part if that is a hold of the lock, and otherwise nil.
func (h *Hold) find(lock engine.ID) *Hold {
	p := h.shared.parts
	switch {
	case h.lock.ID == lock:
		return h
	case p == nil:
		return nil
	}
	p.indexed.Do(func() {
		p.byLock = make(map[engine.ID]*Hold, len(p.holds))
		h.indexParts(p.byLock)
	})
	return p.byLock[lock]
}

// indexParts also finds the parts of a multi-lock that is inside a wrapper.
func (h *Hold) indexParts(byLock map[engine.ID]*Hold) {
	for part := range h.eachPart {
		byLock[part.lock.ID] = part
		part.indexParts(byLock)
	}
}

// heldByOneOf reports whether err is ErrBusy because of one of these holds, or of a part
// of one. A re-entry does not count, since its grant is the outer hold's.
func heldByOneOf(err error, holds []*Hold) bool {
	holder, _ := errors.AsType[errs.Busy](err)
	return holder != "" && slices.ContainsFunc(holds, func(h *Hold) bool {
		return h != nil && h.outer == nil && (h.Owner() == string(holder) || heldByOneOf(err, h.Parts()))
	})
}
