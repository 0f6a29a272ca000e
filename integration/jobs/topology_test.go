package jobs_test

import (
	"context"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// outlive begins a term, a round and a window on names that start with stem,
// calls disturb, and checks that all three go on from where they were.
func outlive(t *testing.T, kh *keyhold.Client, stem string, disturb func()) {
	t.Helper()
	ctx, stepDown := context.WithCancel(t.Context())
	defer stepDown()
	l, limiter := latch.New(kh, stem+"latch"), ratelimit.New(kh, stem+"rate", ratelimit.Window(3, time.Hour))
	terms, led := campaign(ctx, kh, stem+"leader")
	term := rig.Receive(t, "a term", terms)
	allows(t, limiter, 1, 2)
	gives(t, true)(l.TrySetCount(ctx, 2, time.Minute))
	gives(t, 1)(l.CountDown(ctx))
	waited := goCall(func() error { return l.Wait(ctx) })

	disturb()

	gives(t, 0)(l.CountDown(ctx))
	rig.Is(t, rig.Receive(t, "the waiter", waited), nil)
	r, err := limiter.Wait(ctx)
	gives(t, 1)(r.Remaining, err)
	leads(term, t, leader.New(kh, stem+"leader"))
	stepDown()
	rig.Is(t, rig.Receive(t, "the leader to step down", led), context.Canceled)
}

func TestNamesWithBracesWorkInACluster(t *testing.T) {
	t.Parallel()
	kh := rig.Client(t, testenv.Shared(t, testenv.ClusterTopology), keyhold.WithPrefix(rig.Name()))
	for _, stem := range []string{"a", "{a}", "x{a}y", "{}", "}a{", "{{a}}", "a{", "a b\n%d\x00\xff"} {
		outlive(t, kh, stem, func() {})
	}
}

func TestAllThreeOutliveASentinelFailover(t *testing.T) {
	t.Parallel()
	d := testenv.NewSentinel(t)
	outlive(t, rig.Client(t, d), "", func() { rig.Is(t, d.Failover(t.Context(), ""), nil) })
}

func TestAllThreeOutliveAMigrationAndAClusterFailover(t *testing.T) {
	t.Parallel()
	d := testenv.NewCluster(t)
	outlive(t, rig.Client(t, d), "{a}", func() {
		rig.Is(t, d.MigrateSlot(t.Context(), "a"), nil)
		rig.Is(t, d.Failover(t.Context(), "a"), nil)
	})
}
