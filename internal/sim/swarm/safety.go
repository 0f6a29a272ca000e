package swarm

import (
	"github.com/keyhold-go/keyhold/internal/sim"
)

// checkExclusion judges the holds that were open when h was returned.
func (j *judge) checkExclusion(h *hold) {
	if h.mode == permitMode {
		j.checkPermits(h)
		return
	}
	for _, other := range h.beside {
		if !h.excludes(other.member) || h.call.within(other.call) {
			continue
		}
		if excuse := j.excuseFor(h, other); excuse != "" && h.call.outermost() != other.call.outermost() {
			j.result.Counts["excused: "+excuse]++
		} else {
			j.violate("double hold", "at %s, %v got %q while %v held it", seconds(h.call.returned), h.call, h.lock.name, other.call)
		}
	}
}

// checkPermits goes by the limits since the last of the holders began to ask.
// Whichever was granted last was granted after that, and beside all the others.
func (j *judge) checkPermits(h *hold) {
	taken, excused, excuse := 0, 0, ""
	asking := sim.Span{To: h.call.returned}
	for _, holder := range append([]*hold{h}, h.beside...) {
		taken, asking.From = taken+holder.weight, max(asking.From, holder.call.began)
		if e := j.excuseFor(holder); e != "" {
			excused, excuse = excused+holder.weight, e
		}
	}
	switch _, limit := j.lookout.limits(h.lock, asking); {
	case taken <= limit:
	case taken-excused <= limit:
		j.result.Counts["excused: "+excuse]++
	default:
		j.violate("double hold", "at %s, %v brought %q to %d of %d permits", seconds(h.call.returned), h.call, h.lock.name, taken, limit)
	}
}

// checkFence compares h with the holds that were returned before it.
func (j *judge) checkFence(h *hold, before []*hold) {
	const limit = 1 << 53
	if h.fence <= 0 || h.fence >= limit {
		j.violate("fence", "%v has the fence %d", h.call, h.fence)
	}
	for _, earlier := range before {
		switch {
		case earlier.lock != h.lock:
		case earlier.call.outermost() == h.call.outermost():
			if h.fence != earlier.fence {
				j.violate("fence", "%v has the fence %d, and not the %d of %v", h.call, h.fence, earlier.fence, earlier.call)
			}
		case h.fence > earlier.fence || h.call != h.call.outermost():
		case !h.excludes(earlier.member) && earlier.call.returned >= h.call.began && h.fence != earlier.fence:
			// Holds that may overlap can be returned in another order than they were granted.
		case j.excuseFor(h, earlier) == "" && !j.fenceMayFall(earlier, h):
			j.violate("fence", "%v has the fence %d, after the %d of %v", h.call, h.fence, earlier.fence, earlier.call)
		}
	}
}
