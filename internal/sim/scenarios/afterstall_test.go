package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// The server is instant once it resumes, so every call can be answered with seconds to spare.
func TestAStallThatIsOverFailsNoCallThatHasTimeLeft(t *testing.T) {
	const callers, stall, wait = 6000, 1500 * time.Millisecond, 4 * time.Second
	bigScenario(t, sim.Config{}, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		redis.Primary().Pause()
		attempts := make([]*sim.Attempt, callers)
		for i := range attempts {
			attempts[i] = w.Start(rlock.New(c, fmt.Sprint("order:", i)), keyhold.Wait(wait))
		}
		time.Sleep(stall)
		redis.Primary().Resume()

		var failures []error
		for _, attempt := range attempts {
			if _, err := attempt.Result(); err != nil {
				failures = append(failures, err)
			}
		}
		if len(failures) > 0 {
			t.Errorf("by %v, %d calls with a Wait of %v had failed, the first with: %v", w.Now(), len(failures), wait, failures[0])
		}
	})
}

// The stall ends just before the middle of the wait, where the link is judged.
func TestAStallThatIsOverMakesNoWaiterStepAsideEarly(t *testing.T) {
	const wait, stall = 10 * time.Second, 2500 * time.Millisecond
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, _ := warmClient(t, redis, "a")
		holder := w.Start(fairlock.New(newClient(redis, "holder"), "order")).Hold()
		first := w.Start(fairlock.New(c, "order"), keyhold.Wait(wait))
		began := w.Now()
		awaitWaiters(t, w, fairlock.New(c, "order"), 1)
		second := w.Start(fairlock.New(newClient(redis, "rival"), "order"))
		time.Sleep(wait/2 - stall - 100*time.Millisecond)
		redis.Primary().Pause()
		for i := range 8 {
			w.Start(rlock.New(c, fmt.Sprint("other:", i)))
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(stall - 400*time.Millisecond)
		redis.Primary().Resume()

		time.Sleep(began + wait - 2*time.Second - w.Now())
		wantErr(t, holder.Unlock(), nil)
		if time.Sleep(100 * time.Millisecond); !first.Returned() || second.Returned() {
			t.Fatalf("with 2 s of its Wait left, the first waiter is in: %v; the second: %v", first.Returned(), second.Returned())
		}
	})
}
