package scenarios

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/redlock"
)

// With one server of three silent, a winner needs both the others. Each process is
// nearer to one of them, so those that ask together get one each.
func TestRedlockWaitersDoNotKeepSplittingTheVoteWhileAServerIsSilent(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		const processes, rounds, allowed = 4, 5, time.Second
		locks, nodes := make([]keyhold.Locker, processes), make([]*sim.Service, 3)
		for n := range nodes {
			nodes[n] = w.NewService(fmt.Sprintf("node%d-", n+1), sim.Config{})
		}
		for p := range locks {
			clients, links := make([]*keyhold.Client, 3), make([]*sim.Link, 3)
			for n, node := range nodes {
				clients[n], links[n] = warmClient(t, node, fmt.Sprintf("%c%d", 'a'+p, n+1))
			}
			links[p%2].SetRoundTrip(2 * time.Millisecond)
			links[2].Partition()
			locks[p] = redlock.New(clients, "order")
		}

		for range rounds {
			began := w.Now()
			var results []func() error
			for _, lock := range locks {
				results = append(results, beside(t, func() error {
					return lock.Do(t.Context(), func(context.Context) error { return nil }, keyhold.Wait(patience/2))
				}))
			}
			for _, result := range results {
				wantErr(t, result(), nil)
			}
			if took := w.Now() - began; took > allowed {
				t.Fatalf("%d processes took %v to hold the lock once each", processes, took)
			}
		}
	})
}
