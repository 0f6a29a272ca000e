package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestCloseFailsAReentryWhoseCountIsUnanswered(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		lock := rlock.New(c, "order")
		ctx := context.WithoutCancel(w.Start(lock).Hold().Context())
		count := link.On(sim.Verb("count"), sim.HoldReply())
		nested := w.StartCall(func(context.Context) (*keyhold.Hold, error) { return lock.Lock(ctx) })
		count.Await()

		wantErr(t, c.Close(), nil)
		closed := w.Now()
		wantFailure(t, nested, keyhold.ErrClosed)
		if late := w.Now() - closed; late > 300*time.Millisecond {
			t.Fatalf("Lock returned %v after Close", late)
		}
	})
}
