package scenarios

import (
	"errors"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
)

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func inspect(t *testing.T, lock keyhold.Admin) keyhold.State {
	t.Helper()
	state, err := lock.Inspect(t.Context())
	wantErr(t, err, nil)
	return state
}

func awaitWaiters(t *testing.T, w *sim.World, lock keyhold.Admin, waiters int) {
	t.Helper()
	w.Until("the waiters are in the queue", func() bool { return len(inspect(t, lock).Waiters) == waiters })
}

// startUnlock calls Unlock beside the scenario.
func startUnlock(h *keyhold.Hold) <-chan error {
	unlocked := make(chan error, 1)
	go func() { unlocked <- h.Unlock() }()
	return unlocked
}
