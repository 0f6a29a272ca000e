package poll

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

func TestManyPollersShareABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, polls := NewPace(new(alarm.Clock)), new(atomic.Int64)
		pollers := make([]*Poller, 4*perSecond)
		for i := range pollers {
			pollers[i] = Start(pace, func() { polls.Add(1) })
		}
		time.Sleep(4500 * time.Millisecond)
		polls.Store(0)
		if time.Sleep(8 * time.Second); polls.Load() != 8*perSecond {
			t.Errorf("%d polls in 8 s, want %d", polls.Load(), 8*perSecond)
		}

		for _, p := range pollers {
			p.Stop()
			p.Stop()
		}
		if pace.Every(perSecond) != Every || pace.Every(perSecond+1) != 2*Every || pace.Deaf() != Deaf {
			t.Errorf("%d pollers are still counted", pace.pollers.Load())
		}
	})
}
