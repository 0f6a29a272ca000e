package alarm

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A log records which timers ran, and when.
type log struct {
	began time.Time
	mu    sync.Mutex
	ran   []string
}

func (l *log) note(name string) func() {
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ran = append(l.ran, fmt.Sprint(name, "@", time.Since(l.began)))
	}
}

func (l *log) wantAfterAnHour(t *testing.T, want ...string) {
	t.Helper()
	time.Sleep(time.Hour)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.ran, want) {
		t.Errorf("ran %v, want %v", l.ran, want)
	}
}

func TestTimersRunWhenDueAndTiesInTheOrderSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, l := new(Clock), &log{began: time.Now()}
		for _, name := range []string{"c", "d", "e"} {
			c.After(3*time.Second, l.note(name))
		}
		c.After(2*time.Second, l.note("b"))
		c.Stop(c.After(time.Millisecond, l.note("stopped")))
		moved := c.After(time.Minute, l.note("a"))
		c.By(moved, Now()+time.Second)
		c.By(moved, Now()+5*time.Second)
		l.wantAfterAnHour(t, "a@1s", "b@2s", "c@3s", "d@3s", "e@3s")
	})
}

func TestFlushRunsEverythingOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, l := new(Clock), &log{began: time.Now()}
		c.After(time.Minute, l.note("b"))
		c.After(time.Second, l.note("a"))
		if c.Flush(); c.wake != nil {
			t.Error("the runtime timer is still set")
		}
		l.wantAfterAnHour(t, "a@0s", "b@0s")
	})
}
