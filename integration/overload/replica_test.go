package overload

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestAllowSharesNoRoundTripWithAWAITForAHungReplica(t *testing.T) {
	t.Parallel()
	const locks, waitsToSee = 200, 10
	d, limiterName := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1}), rig.Name()
	rdb := testenv.Client(t, d)
	var waits, allows, shared atomic.Int64
	rdb.AddHook(tripHook(func(trip []redis.Cmder) {
		wait := slices.ContainsFunc(trip, func(cmd redis.Cmder) bool { return cmd.Name() == "wait" })
		switch allow := mentions(trip, limiterName); {
		case wait && allow:
			shared.Add(1)
		case wait:
			waits.Add(1)
		case allow:
			allows.Add(1)
		}
	}))
	c := rig.On(t, rdb)
	rig.Is(t, rig.Lock(t.Context(), t, rlock.New(c, rig.Name())).Unlock(), nil)
	rig.Is(t, d.Replicas[0].Pause(t.Context()), nil)

	limiter := ratelimit.New(c, limiterName, roomy)
	allow := func() {
		_, err := limiter.Allow(t.Context())
		rig.Is(t, err, nil)
	}
	var waiting []<-chan rig.Outcome
	for i := range locks {
		if waiting = append(waiting, rig.Go(t.Context(), rlock.New(c, rig.Name()))); i%10 == 0 {
			allow()
		}
	}
	before := waits.Load()
	rig.Eventually(t, "the calls to Lock have asked again", func() bool {
		allow()
		return waits.Load() >= before+waitsToSee || shared.Load() > 0
	})
	if shared.Load() > 0 || allows.Load() == 0 {
		t.Errorf("Allow went with a WAIT in %d round trips, and without one in %d", shared.Load(), allows.Load())
	}

	rig.Pending(t, waiting[0])
	rig.Is(t, d.Replicas[0].Resume(t.Context()), nil)
	for _, outcome := range waiting {
		rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
	}
}
