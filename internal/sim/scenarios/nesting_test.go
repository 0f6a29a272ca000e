package scenarios

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

// A visitedContext counts the questions that reach it.
type visitedContext struct {
	context.Context
	visits *int
}

func (c visitedContext) Deadline() (time.Time, bool) { *c.visits++; return c.Context.Deadline() }
func (c visitedContext) Value(key any) any           { *c.visits++; return c.Context.Value(key) }

// nest takes the locks one inside another, and returns the innermost context.
func nest(ctx context.Context, t *testing.T, locks []keyhold.Locker, visits *int) (context.Context, []*keyhold.Hold) {
	holds := make([]*keyhold.Hold, len(locks))
	for i, lock := range locks {
		var err error
		holds[i], err = lock.Lock(visitedContext{ctx, visits})
		wantErr(t, err, nil)
		ctx = holds[i].Context()
	}
	return ctx, holds
}

func TestLocksInsideManyOthersFindTheirHoldsWithoutAWalk(t *testing.T) {
	scenario(t, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		const depth = 300
		c, visits := newClient(redis, "a"), 0
		locks, _ := manyLocks(c, depth)
		locks[70] = lettered(c, "xy")
		due := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadline(t.Context(), due)
		defer cancel()
		ctx, holds := nest(ctx, t, locks, &visits)

		for i, lock := range locks {
			if lock.Held(ctx) != holds[i] || i > 0 && lock.Held(holds[i-1].Context()) != nil {
				t.Fatalf("Held is wrong about lock %d", i)
			}
		}
		if deadline, _ := ctx.Deadline(); !deadline.Equal(due) || rlock.New(c, "y").Held(ctx) != holds[70].Parts()[1] {
			t.Fatal("the innermost context lacks the deadline, or a multi-lock's member")
		}
		if visits > 20*depth {
			t.Fatalf("the contexts were asked %d times", visits)
		}
	})
}

// deepWrapper takes many other locks inside its own before it returns.
type deepWrapper struct {
	keyhold.Locker
	inside func(context.Context)
}

func (d deepWrapper) Lock(ctx context.Context, opts ...keyhold.Option) (*keyhold.Hold, error) {
	h, err := d.Locker.Lock(ctx, opts...)
	d.inside(h.Context())
	return h, err
}

func TestAContextDeepInsideAMemberReentersThoseTakenLater(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		c := newClient(redis, "a")
		var others []keyhold.Locker
		for i := range 70 {
			others = append(others, rlock.New(c, strconv.Itoa(i)))
		}
		var innermost context.Context
		first := deepWrapper{rlock.New(c, "a"), func(ctx context.Context) { innermost, _ = nest(ctx, t, others, new(int)) }}
		last := rlock.New(c, "z")
		if whole := w.Start(multilock.New(first, last)).Hold(); last.Held(innermost) != whole.Parts()[1] {
			t.Fatal("the context does not lead to the last member")
		}
	})
}
