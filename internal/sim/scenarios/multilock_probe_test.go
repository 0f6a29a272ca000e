package scenarios

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// slowWrapper does some work of its own before it passes a call on.
type slowWrapper struct {
	keyhold.Locker
	work time.Duration
}

func (s slowWrapper) TryLock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	time.Sleep(s.work)
	return s.Locker.TryLock(ctx, opts...)
}

func TestTryLockOfFreeMembersSucceedsHoweverLongAWrapperTakes(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c, link := warmClient(t, redis, "a")
		link.SetRoundTrip(10 * time.Millisecond)
		for work := time.Duration(0); work < 100*time.Millisecond; work += 4 * time.Millisecond {
			hold, err := startTry(w, multilock.New(rlock.New(c, "a"), slowWrapper{rlock.New(c, "z"), work})).Result()
			if err != nil {
				t.Errorf("with a wrapper that takes %v, and no rival: %v", work, err)
			} else {
				wantErr(t, hold.Unlock(), nil)
			}
			time.Sleep(soon)
		}
	})
}

func (s slowWrapper) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	time.Sleep(s.work)
	return s.Locker.Lock(ctx, opts...)
}

func TestAMultiLockTakesNoMemberBehindItsWrapper(t *testing.T) {
	for name, build := range map[string]func(*keyhold.Client) keyhold.Locker{
		"an rlock":  func(c *keyhold.Client) keyhold.Locker { return rlock.New(c, "z") },
		"a redlock": func(c *keyhold.Client) keyhold.Locker { return redlock.New([]*keyhold.Client{c}, "z") },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
				c, link := warmClient(t, redis, "a")
				link.SetRoundTrip(10 * time.Millisecond)
				waiting := w.Start(multilock.New(rlock.New(c, "a"), slowWrapper{build(c), time.Second}))
				for range 300 {
					if time.Sleep(3 * time.Millisecond); taken(redis, "z") > 0 {
						t.Fatal("the member was taken before its wrapper had passed the call on")
					}
				}
				wantErr(t, waiting.Hold().Unlock(), nil)
			})
		})
	}
}
