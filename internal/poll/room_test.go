package poll

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
)

func itself(r *Room) *Room { return r }

func wantDueIn(t *testing.T, r *Room, want time.Duration) {
	t.Helper()
	began := time.Now()
	if <-r.Due; time.Since(began) != want {
		t.Errorf("a poll was due after %v, want %v", time.Since(began), want)
	}
}

func TestWhenAPollIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, leave := Enter(NewRooms(NewPace(new(alarm.Clock))), "a", itself)
		defer leave()
		wantDueIn(t, r, Every)
		wantDueIn(t, r, Every) // though the first had no reply
		r.Within(time.Hour)
		wantDueIn(t, r, Every)
		r.Within(200 * time.Millisecond)
		wantDueIn(t, r, 200*time.Millisecond)

		r.Listen(nil, "")
		r.Within(Every)
		wantDueIn(t, r, Deaf)
		r.Unlisten()
		r.Within(Every)
		wantDueIn(t, r, Every)
	})
}

func TestARoomLastsAsLongAsItsWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rooms := NewRooms(NewPace(new(alarm.Clock)))
		r, leaveFirst := Enter(rooms, "a", itself)
		same, leaveSecond := Enter(rooms, "a", itself)
		other, leaveOther := Enter(rooms, "b", itself)
		if same != r || other == r {
			t.Fatal("waiters should share a room if and only if they name the same one")
		}
		leaveFirst()
		wantDueIn(t, r, Every)
		leaveSecond()
		leaveOther()
		r.Within(0)
		if time.Sleep(time.Minute); len(r.Due) > 0 || r.Context.Err() == nil || len(rooms.open) > 0 {
			t.Error("an empty room lives on")
		}
	})
}
