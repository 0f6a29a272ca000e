package scenarios

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// The old primary announces a grant that its replica never sees. The new one has
// no replica, so its own grants need no confirmation; the old one's still does.
func TestGrantAnnouncedByAPrimaryThatIsThenLost(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		redis := w.NewService("redis", sim.Config{Replicas: 1})
		old, replica := redis.Primary(), redis.Replicas()[0]
		holder, _ := redis.NewClient("holder")
		waiter, link := redis.NewClient("waiter")
		first := w.Start(rlock.New(holder, "order")).Hold()
		w.Start(rlock.New(holder, "other")).Hold()
		w.Start(rlock.New(waiter, "other"))
		w.Until("the waiter listens", link.Subscribed)

		replica.Lag()
		join := link.Once(sim.Verb("join").And(sim.Key("order")), sim.HoldReply())
		grant := link.Once(sim.Message("grant "), sim.DelayMessage(0))
		attempt := w.Start(rlock.New(waiter, "order"))
		join.Await()
		wantErr(t, first.Unlock(), nil)
		grant.Await()

		replica.Promote()
		replica.Do("del", "order") // the release was lost too
		rival, _ := redis.NewClient("rival")
		second := w.Start(rlock.New(rival, "order")).Hold()
		link.Cut()
		old.Crash()

		time.Sleep(5 * time.Second)
		if attempt.Returned() {
			t.Fatal("Lock returned while another client held the lock")
		}
		wantErr(t, second.Unlock(), nil)
		wantErr(t, attempt.Hold().Unlock(), nil)
	})
}
