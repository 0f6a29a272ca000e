package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rwlock"
)

// A writer's field ends in ":write", and its place does not.
func TestAWriterThatGetsInBetweenTwoPagesIsListedOnce(t *testing.T) {
	sim.RunUntraced(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{})
		lock := rwlock.New(newClient(redis, "writers"), "order")
		holder := w.Start(lock.Write()).Hold()
		for range 260 {
			w.Start(lock.Write())
		}
		time.Sleep(soon)
		c, link := redis.NewClient("operator")
		lastPage := link.Once(sim.Verb("inspect").And(func(c sim.Command) bool { return c.Calls()[0].Owner != "" }), sim.HoldRequest())
		listed := beside(t, func() keyhold.State { return inspect(t, rwlock.New(c, "order")) })
		lastPage.Await()
		wantErr(t, holder.Unlock(), nil)
		lastPage.Release()
		if state := listed(); len(state.Holders)+len(state.Waiters) != 260 {
			t.Errorf("260 writers are listed as %d holders and %d waiters", len(state.Holders), len(state.Waiters))
		}
	})
}
