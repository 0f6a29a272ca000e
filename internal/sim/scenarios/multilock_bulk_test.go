package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// manyLocks returns rlocks and their keys.
func manyLocks(c *keyhold.Client, n int) (locks []keyhold.Locker, keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("m%04d", i))
		locks = append(locks, rlock.New(c, keys[i]))
	}
	return locks, keys
}

func TestCloseFreesMembersThatWereGrantedBehindASlowOne(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		link.SetRoundTrip(20 * time.Millisecond)
		members, keys := manyLocks(c, 700)
		link.Once(sim.Verb("try"), sim.HoldReply())
		attempt := w.Start(multilock.New(members...))
		time.Sleep(500 * time.Millisecond)

		began := w.Now()
		wantErr(t, c.Close(), nil)
		took, left := w.Now()-began, taken(redis, keys...)
		if wantFailure(t, attempt, keyhold.ErrClosed); left > 0 {
			t.Fatalf("Close took %v and left %d members taken; Lock returned after %v", took, left, w.Now()-began)
		}
	})
}
