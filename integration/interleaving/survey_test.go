package interleaving_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// surveying matches the question by which a client counts the replicas.
var surveying = faultproxy.Named("info").And(faultproxy.HasArg("replication"))

func replicasOnline(t *testing.T, s *testenv.Server, count string) {
	t.Helper()
	rig.Eventually(t, "the primary has "+count+" replicas", func() bool {
		info, err := s.Info(t.Context(), "replication")
		return err == nil && info["connected_slaves"] == count
	})
}

// parted returns a pair whose replica is disconnected until Heal.
func parted(t *testing.T) *testenv.Replicated {
	t.Helper()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	pair.Links[0].Refuse()
	pair.Links[0].Cut()
	replicasOnline(t, pair.Primary, "0")
	return pair
}

// soleHolder fails the test if h, which may be nil, is valid while s grants its lock to another.
func soleHolder(t *testing.T, h *keyhold.Hold, s *testenv.Server, name string) {
	t.Helper()
	rival, err := rlock.New(rig.Client(t, s), name).TryLock(t.Context())
	if errors.Is(err, keyhold.ErrBusy) {
		return
	}
	rig.Is(t, err, nil)
	if h != nil && h.Err() == nil && rival.Err() == nil {
		t.Fatalf("two holders, with fences %d and %d", h.Fence(), rival.Fence())
	}
}

// soleHolderAfterACrash is soleHolder once the replica, still online, has replaced the primary.
func soleHolderAfterACrash(t *testing.T, h *keyhold.Hold, pair *testenv.Replicated, name string) {
	t.Helper()
	ctx := t.Context()
	replicasOnline(t, pair.Primary, "1")
	rig.Is(t, pair.Primary.Kill(ctx), nil)
	rig.Is(t, pair.Replicas[0].Promote(ctx), nil)
	soleHolder(t, h, pair.Replicas[0], name)
}

func outdate(t *testing.T, surveyed time.Time) {
	t.Helper()
	rig.Eventually(t, "the survey is out of date", func() bool { return time.Since(surveyed) > time.Second })
}

// After a failover behind one address, a client has connections to both servers.
// That the new primary has no replica says nothing of the old one.
func TestGrantByTheOldPrimaryAfterASurveyOfTheNew(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	old, promoted := pair.Primary, pair.Replicas[0]
	proxy, err := faultproxy.Start(old.Addr())
	rig.Is(t, err, nil)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { _, _ = rdb.Close(), proxy.Close() })
	lock := rlock.New(rig.On(t, rdb), name)
	_, err = lock.Inspect(ctx)
	rig.Is(t, err, nil)

	pair.Links[0].BlackHole()
	rig.Is(t, promoted.Promote(ctx), nil)
	proxy.Retarget(promoted.Addr())
	proxy.Once(surveying, faultproxy.CutBeforeRequest()) // one connection is replaced, and the other stays
	surveys := proxy.Count(surveying.And(faultproxy.To(promoted.Addr())))
	rig.Eventually(t, "the client has surveyed the new primary", func() bool {
		_, err := lock.Inspect(ctx)
		return err == nil && surveys.Fired() > 0
	})

	h, _ := lock.TryLock(ctx) // a refusal is safe
	replicasOnline(t, old, "1")
	soleHolder(t, h, promoted, name)
}

// The count of replicas is out of date, and the primary is lost between its
// answer to the script and its answer to the survey that follows.
func TestGrantWhoseSurveyGoesUnanswered(t *testing.T) {
	t.Parallel()
	grantWithoutSurvey(t, faultproxy.CutBeforeReply())
}

// The count of replicas is out of date, and the survey that follows the script meets a fault.
func TestGrantWhoseSurveyFails(t *testing.T) {
	t.Parallel()
	grantWithoutSurvey(t, faultproxy.Fail("BUSY Redis is busy running a script"))
}

func grantWithoutSurvey(t *testing.T, fault faultproxy.Action) {
	t.Helper()
	ctx, name, pair := t.Context(), rig.Name(), parted(t)
	c, proxy := warm(t, pair.Primary)
	surveyed := time.Now()
	rig.Is(t, pair.Heal(ctx), nil)
	outdate(t, surveyed)

	pair.Links[0].BlackHole()
	lost := proxy.Once(surveying, fault)
	h, _ := rlock.New(c, name).TryLock(ctx) // a refusal is safe
	fired(t, lost)
	soleHolderAfterACrash(t, h, pair, name)
}

// A replica comes online between a survey and the grant that goes by it.
func TestGrantJustAfterAReplicaComesOnline(t *testing.T) {
	t.Parallel()
	ctx, name, pair := t.Context(), rig.Name(), parted(t)
	c, proxy := warm(t, pair.Primary)
	request := proxy.Once(rig.Verb(name, "try"), faultproxy.HoldRequest())
	outcome := make(chan *keyhold.Hold, 1)
	go func() {
		h, _ := rlock.New(c, name).TryLock(ctx) // a refusal is safe
		outcome <- h
	}()
	fired(t, request)
	rig.Is(t, pair.Heal(ctx), nil)

	pair.Links[0].BlackHole()
	request.Release()
	h := rig.Receive(t, "the attempt", outcome)
	soleHolderAfterACrash(t, h, pair, name)
}

// The waiter last heard from a server with no replica, and its next poll is held up.
func TestGrantAnnouncedJustAfterAReplicaComesOnline(t *testing.T) {
	t.Parallel()
	ctx, name, pair := t.Context(), rig.Name(), parted(t)
	c, proxy := warm(t, pair.Primary)
	holder := rig.Lock(ctx, t, rlock.New(rig.Client(t, pair.Primary), name))
	pulse := rig.NewPulse(proxy, name)
	outcome := rig.Go(ctx, rlock.New(c, name))
	pulse.Lull(t)
	polls := proxy.On(rig.Verb(name, "poll"), faultproxy.HoldRequest())
	rig.Is(t, pair.Heal(ctx), nil)

	pair.Links[0].BlackHole()
	rig.Is(t, holder.Unlock(), nil)
	rig.Pending(t, outcome)
	pair.Links[0].Heal()
	polls.Release()
	rig.Is(t, rig.Granted(t, outcome).Hold.Unlock(), nil)
}
