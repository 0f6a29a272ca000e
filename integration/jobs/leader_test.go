package jobs_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/leader/keyholdcron"
)

// campaign sends the context of each term, and leads until that ends.
func campaign(ctx context.Context, kh *keyhold.Client, name string) (terms <-chan context.Context, done <-chan error) {
	elected := make(chan context.Context, 64)
	return elected, goCall(func() error {
		return leader.New(kh, name).Run(ctx, func(ctx context.Context) error {
			elected <- ctx
			<-ctx.Done()
			return nil
		})
	})
}

func leads(term context.Context, t *testing.T, election *leader.Election) {
	t.Helper()
	rig.Eventually(t, "the leader is known", func() bool {
		who, err := election.Leader(t.Context())
		return err == nil && who.Term == leader.Term(term) && who.Owner == keyhold.FromContext(term).Owner()
	})
}

// The TTL is longer than the test, so each succession is by stepping down.
func TestOneLeadsAtATimeWhileRepliesAreLost(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		name, ctx := rig.Name(), patient(t)
		onlooker := leader.New(rig.Client(t, d), name)
		var (
			leaders, last atomic.Int64
			wg            sync.WaitGroup
		)
		serve := func(ctx context.Context) error {
			defer leaders.Add(-1)
			term := leader.Term(ctx)
			if n, before := leaders.Add(1), last.Swap(term); n != 1 || before >= term {
				t.Errorf("%d lead, and term %d follows %d", n, term, before)
			}
			// The leader's own announcement may be among the calls that failed.
			who, err := onlooker.Leader(ctx)
			if err == nil && who.Term != term || err != nil && !errors.Is(err, leader.ErrNoLeader) {
				t.Errorf("in term %d, got %+v and %v", term, who, err)
			}
			return nil
		}
		for range 3 {
			kh, proxy := rig.Proxied(t, d)
			lost := dropReplies(proxy, name, 4)
			wg.Go(func() {
				for range 6 {
					if err := leader.New(kh, name).Run(ctx, serve); err != nil {
						t.Error(err)
					}
				}
				if lost.Fired() == 0 {
					t.Error("no reply was lost")
				}
			})
		}
		wg.Wait()
	})
}

func TestACutOffLeaderHearsFirstAndComesBack(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		const ttl = time.Second
		name := rig.Name()
		kh, proxy := rig.Proxied(t, d, keyhold.WithTTL(ttl))
		cutOff, cutOffDone := campaign(t.Context(), kh, name)
		first := rig.Receive(t, "the first term", cutOff)

		down(proxy)
		ctx, stepDown := context.WithCancel(t.Context())
		rival := rig.Client(t, d)
		terms, _ := campaign(ctx, rival, name)
		second := rig.Receive(t, "the second term", terms)
		rig.Is(t, first.Err(), context.Canceled)
		rig.Is(t, context.Cause(first), keyhold.ErrLost)
		leads(second, t, leader.New(rival, name))

		// A Lock gives up after one TTL of outage, and a campaign must not.
		select {
		case err := <-cutOffDone:
			t.Fatalf("the campaign ended with %v", err)
		case <-time.After(2 * ttl):
		}
		proxy.Heal()
		stepDown()
		if third := rig.Receive(t, "the third term", cutOff); leader.Term(third) <= leader.Term(second) {
			t.Fatalf("term %d follows %d", leader.Term(third), leader.Term(second))
		}
	})
}

func TestTheTermIsKeptForAsLongAsItLasts(t *testing.T) {
	d, name := single(t), rig.Name()
	kh, rdb := rig.Client(t, d, keyhold.WithTTL(2*time.Second)), testenv.Client(t, d)
	terms, _ := campaign(t.Context(), kh, name)
	term := rig.Receive(t, "a term", terms)
	keys := rdb.Keys(t.Context(), "keyhold:*:term:"+name).Val()
	if len(keys) != 1 || rdb.PTTL(t.Context(), keys[0]).Val() <= 0 {
		t.Fatalf("want one term key with an expiry, got %q", keys)
	}
	gives(t, int64(1))(rdb.Del(t.Context(), keys[0]).Result())
	leads(term, t, leader.New(kh, name))
}

func TestGocronRunsEachTickOnceOnSkewedInstances(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		const (
			instances, ticks = 3, 2
			period, skew     = 2 * time.Second, 950 * time.Millisecond
			offset           = 75 * time.Millisecond // far longer than the job
		)
		var ran, skipped atomic.Int32
		name, start := rig.Name(), time.Now().Add(time.Second)
		for i := range instances {
			kh, proxy := rig.Proxied(t, d)
			dropReplies(proxy, name, 3)
			scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(keyholdcron.NewLocker(kh, "cron:", skew)))
			rig.Is(t, err, nil)
			t.Cleanup(func() { rig.Is(t, scheduler.Shutdown(), nil) })
			first := start.Add(time.Duration(i) * offset)
			_, err = scheduler.NewJob(
				gocron.OneTimeJob(gocron.OneTimeJobStartDateTimes(first, first.Add(period))),
				gocron.NewTask(func() { ran.Add(1) }), gocron.WithName(name),
				gocron.WithEventListeners(gocron.AfterLockError(func(uuid.UUID, string, error) { skipped.Add(1) })))
			rig.Is(t, err, nil)
			scheduler.Start()
		}
		rig.Eventually(t, "every timer fires", func() bool { return ran.Load()+skipped.Load() == instances*ticks })
		gives(t, int32(ticks))(ran.Load(), nil)
	})
}
