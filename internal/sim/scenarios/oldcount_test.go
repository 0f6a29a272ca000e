package scenarios

import (
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// The replica comes online after the client has counted none, so the first call has no WAIT.
func TestACancelledCallDoesNotBlameReplicasThatWereMiscounted(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		c := newClient(p.Service, "a")
		wantErr(t, w.Start(rlock.New(c, "warm-up")).Hold().Unlock(), nil)
		p.replica.Restart(0)
		outdateCount()

		attempt := w.Start(rlock.New(c, "order"))
		time.Sleep(time.Millisecond)
		attempt.Cancel()
		if _, err := attempt.Result(); errors.Is(err, keyhold.ErrUnavailable) {
			t.Errorf("with a healthy replica, the call failed with: %v", err)
		}
	})
}
