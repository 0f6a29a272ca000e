// Package alarm serves any number of deadlines with one runtime timer. Alarms
// that are due together ring in the order in which they were set.
package alarm

import (
	"container/heap"
	"iter"
	"time"
)

var origin = time.Now()

// Now returns the monotonic clock, in a third of the space of a time.Time.
func Now() time.Duration { return time.Since(origin) }

// At returns t on the scale of [Now].
func At(t time.Time) time.Duration { return t.Sub(origin) }

// An Alarm is one deadline in a [Schedule]. It must not be copied while it is set.
type Alarm[T any] struct {
	Value    T
	due      time.Duration
	serial   uint32
	position int32 // in the heap, from 1; 0 while it is not set
}

// IsSet reports whether the alarm is in a schedule.
func (a *Alarm[T]) IsSet() bool { return a.position > 0 }

// A Schedule is guarded by its owner's mutex.
type Schedule[T any] struct {
	// Wake is called on a goroutine of its own when alarms may be due. It should
	// range over [Schedule.Due].
	Wake func()

	alarms soonestFirst[T]
	serial uint32
	timer  *time.Timer // nil while it is not running
	wakeAt time.Duration
}

// Set adds or moves an alarm.
func (s *Schedule[T]) Set(a *Alarm[T], due time.Duration) {
	s.serial++
	if a.due, a.serial = due, s.serial; a.IsSet() {
		heap.Fix(&s.alarms, int(a.position-1))
	} else {
		heap.Push(&s.alarms, a)
	}
	s.wakeBy(due)
}

// Remove leaves the timer running. Most alarms are removed long before they are
// due, and one idle firing is cheaper than a reset for each.
func (s *Schedule[T]) Remove(a *Alarm[T]) {
	if a.IsSet() {
		heap.Remove(&s.alarms, int(a.position-1))
	}
}

// Due removes and yields the alarms that are due by now. It stops the timer if no
// others are left.
func (s *Schedule[T]) Due(now time.Duration) iter.Seq[T] {
	return func(yield func(T) bool) {
		for len(s.alarms) > 0 && s.alarms[0].due <= now {
			if !yield(heap.Pop(&s.alarms).(*Alarm[T]).Value) {
				break
			}
		}
		if s.timer != nil {
			s.timer.Stop()
			s.timer = nil
		}
		if len(s.alarms) > 0 {
			s.wakeBy(s.alarms[0].due)
		}
	}
}

func (s *Schedule[T]) wakeBy(due time.Duration) {
	if s.timer == nil {
		s.timer, s.wakeAt = time.AfterFunc(due-Now(), s.Wake), due
	} else if due < s.wakeAt {
		s.timer.Reset(due - Now())
		s.wakeAt = due
	}
}

// soonestFirst is a container/heap.
type soonestFirst[T any] []*Alarm[T]

func (h soonestFirst[T]) Len() int { return len(h) }

func (h soonestFirst[T]) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].serial < h[j].serial
}

func (h soonestFirst[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = int32(i+1), int32(j+1)
}

func (h *soonestFirst[T]) Push(x any) {
	*h = append(*h, x.(*Alarm[T]))
	x.(*Alarm[T]).position = int32(len(*h))
}

func (h *soonestFirst[T]) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], a.position = nil, 0
	*h = (*h)[:last]
	return a
}
