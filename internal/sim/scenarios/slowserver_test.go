package scenarios

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestFreeNamesKeepTheirGoodputWhenTheServerIsTheLimit(t *testing.T) {
	for _, clients := range []int{1, 8} {
		for _, by := range limits {
			t.Run(fmt.Sprintf("%d clients/%s", clients, by.name), func(t *testing.T) {
				bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) { swamp(t, w, redis, clients, by) })
			})
		}
	}
}

// swamp has some clients lock ten times as many new names as their server can grant.
func swamp(t *testing.T, w *sim.World, redis *sim.Service, clientCount int, by limit) {
	const callTime = 500 * time.Microsecond
	const peak = float64(time.Second / (2 * callTime)) // a Lock and an Unlock
	var clients []*keyhold.Client
	var holds []*keyhold.Hold
	for i := range clientCount {
		c, _ := warmClient(t, redis, fmt.Sprint("c", i), keyhold.WithTTL(3*time.Second))
		clients, holds = append(clients, c), append(holds, w.Start(rlock.New(c, fmt.Sprint("held:", i))).Hold())
	}
	redis.Primary().SetCallTime(callTime)
	overload := newMeter()
	var late atomic.Int64
	offer(10*peak, settling+measuring, func(i int) {
		began := time.Now()
		hold, err := by.lock(t.Context(), rlock.New(clients[i%len(clients)], fmt.Sprint("order:", i)), callerPatience)
		// Wait does not cut short a first attempt that is on the wire.
		if time.Since(began) > 2*callerPatience {
			late.Add(1)
		}
		// A hold counts once it is over, or a client could beat the peak by putting its releases off.
		if err == nil && hold.Unlock() == nil {
			overload.count()
		}
	})
	wantGoodput(t, overload.goodput(), peak)
	if late.Load() > 0 {
		t.Errorf("%d calls took over twice their %s", late.Load(), by.name)
	}
	time.Sleep(2 * time.Second)
	wantHeld(t, holds...)
	wantFreeName(t, clients[0], 10*callTime)
}
