package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// Each request has a name to itself, so the server is what limits goodput.
func TestFreeNamesKeepTheirGoodputAtTenTimesWhatTheServerCanRun(t *testing.T) {
	const callTime = time.Millisecond
	const peak = float64(time.Second / (2 * callTime)) // a join and a release
	for _, clients := range []int{1, 4} {
		for _, by := range limits {
			t.Run(fmt.Sprintf("%d clients/%s", clients, by.name), func(t *testing.T) {
				bigScenario(t, sim.Config{}, func(t *testing.T, _ *sim.World, redis *sim.Service) {
					r := &rush{t: t}
					r.addClients(redis, clients)
					redis.Primary().SetCallTime(callTime)
					time.Sleep(time.Second)
					// Goodput swings, so it is measured several times in a row.
					var meters [5]meter
					for i := range meters {
						meters[i].from = time.Now().Add(2*settling + time.Duration(i)*measuring)
					}
					offer(10*peak, 2*settling+time.Duration(len(meters))*measuring, func(i int) {
						if hold, err := by.lock(t.Context(), rlock.New(r.clients[i%clients], fmt.Sprint("order:", i)), callerPatience); err == nil {
							for i := range meters {
								meters[i].count()
							}
							_ = hold.Unlock()
						}
					})
					var sum float64
					for i := range meters {
						sum += meters[i].goodput()
					}
					wantGoodput(t, sum/float64(len(meters)), peak)
				})
			})
		}
	}
}
