package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// A call may be on its way for a second before it counts as unanswered, however short the TTL.
func TestATombstoneOutlastsACallThatIsSlowerThanTheTTL(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a", keyhold.WithTTL(100*time.Millisecond))
		join := link.On(sim.Verb("join"), sim.HoldRequest())
		attempt := w.Start(rlock.New(c, "order"), keyhold.Lease(time.Minute))
		join.Await()
		attempt.Cancel()
		time.Sleep(900 * time.Millisecond)
		join.Release()
		time.Sleep(10 * time.Millisecond)

		rival := rlock.New(newClient(redis, "rival"), "order")
		wantErr(t, w.Start(rival, keyhold.Wait(time.Second)).Hold().Unlock(), nil)
	})
}

// Another reader's answer ends the lock's outage, while this one's call has yet to get through.
func TestAReaderThatOnlyEverFailedIsNotBusy(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		read := rwlock.New(c, "prices").Read()
		outage := link.On(sim.Verb("join"), loading)
		failing := w.Start(read, keyhold.Wait(2*time.Second))
		time.Sleep(time.Second)
		outage.Release()
		stuck := link.Once(sim.Verb("join"), sim.HoldRequest())
		stuck.Await()
		wantErr(t, w.Start(read).Hold().Unlock(), nil)

		wantFailure(t, failing, keyhold.ErrUnavailable)
		stuck.Release()
	})
}
