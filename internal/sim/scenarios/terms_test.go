package scenarios

import (
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
)

// In these scenarios one call fails, and that must not fail the calls after it.

// The first caller's lease is shorter than a round trip, so it can never win.
func TestLeaseThatIsTooShortHarmsNoOtherCaller(t *testing.T) {
	forKinds(t, kinds, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c, link := warmClient(t, redis, "a")
		link.SetRoundTrip(25 * time.Millisecond)
		hasty := w.Start(k.new(c, "order"), keyhold.Lease(20*time.Millisecond), keyhold.Wait(200*time.Millisecond))
		results := make([]func() error, 16)
		for i := range results {
			time.Sleep(100 * time.Millisecond)
			results[i] = beside(t, func() error {
				hold, err := k.new(c, "order").Lock(t.Context(), keyhold.Wait(5*time.Second))
				if err != nil {
					return err
				}
				return hold.Unlock()
			})
		}
		for _, result := range results {
			wantErr(t, result(), nil)
		}
		if !hasty.Returned() {
			t.Error("the first call has outlasted its Wait")
		}
	})
}

func TestOutageThatIsOverFailsNoLaterCall(t *testing.T) {
	exclusive := slices.DeleteFunc(slices.Clone(kinds), func(k kind) bool { return k.name == "read" })
	forKinds(t, exclusive, func(t *testing.T, w *sim.World, redis *sim.Service, k kind) {
		c, link := redis.NewClient("a")
		lock := k.new(c, "order")
		hold := w.Start(lock, keyhold.Lease(time.Minute)).Hold()
		outage := link.On(sim.Named("evalsha"), loading)
		wantFailure(t, w.Start(lock, keyhold.Wait(3*time.Second)), keyhold.ErrUnavailable)
		outage.Release()
		time.Sleep(time.Second)

		wantFailure(t, w.Start(lock, keyhold.Wait(200*time.Millisecond)), keyhold.ErrBusy)
		wantErr(t, hold.Unlock(), nil)
	})
}
