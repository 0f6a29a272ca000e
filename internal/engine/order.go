package engine

import (
	"strconv"
	"time"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// The verbs of verbs.lua.
const (
	verbTry     = "try"
	verbJoin    = "join"
	verbPoll    = "poll"
	verbSwap    = "swap"
	verbRenew   = "renew"
	verbApart   = "apart"
	verbRaise   = "raise"
	verbCount   = "count"
	verbRelease = "release"
	verbResize  = "resize"
	verbInspect = "inspect"
)

// needTurn asks for a turn's worth of fences along with an exclusive grant.
const needTurn = "turn"

// An order is what one call asks of a lock's script. What a and b mean depends on the verb.
type order struct {
	verb  string
	lease time.Duration
	need  string
	a, b  int64
}

func (o order) String() string {
	var buffer [96]byte
	text := append(append(buffer[:0], o.verb...), ' ')
	text = append(strconv.AppendInt(text, millis(o.lease), 10), ' ')
	text = append(append(text, o.need...), ' ')
	text = append(strconv.AppendInt(text, o.a, 10), ' ')
	return string(strconv.AppendInt(text, o.b, 10))
}

// replicated reports whether a holder will rely on what the order writes.
func (o order) replicated() bool {
	switch o.verb {
	case verbTry, verbJoin, verbPoll, verbSwap, verbApart, verbRaise, verbResize:
		return true
	}
	return o.verb == verbRenew && o.lease > 0
}

// millis rounds up, so that Redis never keeps a lease for less than its holder counts on.
func millis(d time.Duration) int64 {
	return int64((max(d, 0) + time.Millisecond - 1) / time.Millisecond)
}

// What a renewal that declares only the lock may leave undone.
const (
	renewedButExtra  = 2 // a migration has put the extra key on another node
	renewedButMarker = 3 // a marker is missing, and only a call with every key may create it
)

// The statuses of queue.lua.
const (
	statusGone = iota
	statusGranted
	statusQueued
	statusBusy
)

// An answer is the reply to try, join, poll or swap.
type answer struct {
	status int64

	fence, span int64 // if granted: the first fence, and how many are reserved
	earlier     bool  // if granted: it had been before this call

	stamp    int64         // if queued: the arrival stamp
	wait     time.Duration // if queued or busy: until the lease in the way runs out
	serverMs int64         // if queued: the server's clock
	holder   string        // if queued or busy
}

func readAnswer(r transport.Reply) answer {
	if len(r.Ints) < 4 {
		if r.Int == 0 {
			return answer{}
		}
		return answer{status: statusGranted, fence: r.Int, span: 1}
	}
	a := answer{status: r.Ints[0]}
	if a.status == statusGranted {
		a.fence, a.span, a.earlier = r.Ints[1], r.Ints[2], r.Ints[3] == 1
	} else if len(r.Strings) > 0 {
		a.stamp, a.wait, a.serverMs = r.Ints[1], time.Duration(r.Ints[2])*time.Millisecond, r.Ints[3]
		a.holder = r.Strings[0]
	}
	return a
}
