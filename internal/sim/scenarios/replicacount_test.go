package scenarios

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// In these scenarios a client's count of the replicas is out of date.

// After a failover behind one address, a client has connections to both servers.
// That the new primary has no replica says nothing of the old one.
func TestGrantByTheOldPrimaryAfterACountOnTheNew(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		counted := make(chan struct{}, 1)
		p := newPair(t, w, sim.Config{Watch: func(c sim.Command, view sim.View) {
			if countsReplicas(c) && view.Primary() && len(counted) == 0 {
				counted <- struct{}{}
			}
		}})
		c, link := warmClient(t, p.Service, "a")
		lock := rlock.New(c, "order")
		time.Sleep(10 * time.Millisecond) // what the first call began is over
		<-counted

		p.replica.Lag()
		p.replica.Promote()
		link.Once(countsReplicas, sim.LoseRequest()) // one connection is replaced, and the other stays
		w.Until("the client has counted on the new primary", func() bool {
			_, err := lock.Inspect(t.Context())
			return err == nil && len(counted) > 0
		})

		h := holdIfAny(startTry(w, lock))
		wantOnline(t, p.primary, 1)
		p.wantSoleHolder(h)
	})
}

// The count is out of date, and the primary is lost, or meets a fault, between
// its answer to the script and its answer to the count that follows.
func TestGrantWhoseCountFails(t *testing.T) {
	for name, fault := range map[string]sim.Action{
		"unanswered": sim.LoseReply(),
		"refused":    sim.Fail("BUSY Redis is busy running a script"),
	} {
		t.Run(name, func(t *testing.T) {
			pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
				p.replica.Crash()
				c, link := warmClient(t, p.Service, "a")
				p.replica.Restart(0)
				outdateCount()

				p.replica.Lag()
				lost := link.Once(countsReplicas, fault)
				h := holdIfAny(startTry(w, rlock.New(c, "order")))
				lost.Await()
				p.wantSoleHolderAfterACrash(h)
			})
		})
	}
}

// The count is out of date, and the question that would renew it fails.
func TestGrantOnACountThatCouldNotBeRenewed(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		c, link := warmClient(t, p.Service, "a")
		outdateCount()
		link.On(countsReplicas, proxyFault)
		wantFailure(t, startTry(w, rlock.New(c, "order")), keyhold.ErrUnavailable)
	})
}

// A replica comes online between a count and the grant that goes by it.
func TestGrantJustAfterAReplicaComesOnline(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		c, link := warmClient(t, p.Service, "a")
		request := link.Once(sim.Verb("try"), sim.HoldRequest())
		attempt := startTry(w, rlock.New(c, "order"))
		request.Await()
		p.replica.Restart(0)

		p.replica.Lag()
		request.Release()
		p.wantSoleHolderAfterACrash(holdIfAny(attempt))
	})
}

// The waiter last heard from a server with no replica, and its next poll is held
// up. The script that hands the lock on may or may not call INFO.
func TestGrantAnnouncedJustAfterAReplicaComesOnline(t *testing.T) {
	for name, denied := range map[string]bool{"by any user": false, "by a user without INFO": true} {
		t.Run(name, func(t *testing.T) {
			pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
				p.replica.Crash()
				c, link := warmClient(t, p.Service, "waiter")
				holder, holderLink := p.NewClient("holder")
				if denied {
					holderLink.Deny("info")
				}
				hold := w.Start(rlock.New(holder, "order")).Hold()
				attempt := w.Start(rlock.New(c, "order"))
				time.Sleep(300 * time.Millisecond) // it is now between two slow polls
				polls := link.On(sim.Verb("poll"), sim.HoldRequest())
				p.replica.Restart(0)

				p.replica.Lag()
				wantErr(t, hold.Unlock(), nil)
				wantPending(t, attempt)
				p.replica.CatchUp()
				polls.Release()
				wantErr(t, attempt.Hold().Unlock(), nil)
			})
		})
	}
}

func TestGrantCountedByADemotedPrimary(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		c, link := warmClient(t, p.Service, "a")
		p.replica.Restart(0)
		grantBeforeADemotion(t, w, p, c, link)
	})
}

// The client last saw the server as a replica, and it has since become the primary.
func TestGrantCountedByAPrimaryDemotedAgain(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		p.replica.Crash()
		p.primary.Follow(p.replica)
		c, link := warmClient(t, p.Service, "a")
		p.primary.Promote()
		p.replica.Restart(0)
		outdateCount()
		grantBeforeADemotion(t, w, p, c, link)
	})
}

// The primary grants with a replica online, and is demoted before the count that follows.
func grantBeforeADemotion(t *testing.T, w *sim.World, p pair, c *keyhold.Client, link *sim.Link) {
	t.Helper()
	link.Pin(p.primary)
	p.replica.Lag()
	granted := link.Once(sim.Verb("try"), sim.Count())
	count := link.Once(countsReplicas, sim.HoldRequest())
	attempt := startTry(w, rlock.New(c, "order"))
	granted.Await()
	count.Await()
	wantOnline(t, p.primary, 1)
	p.replica.Promote()
	p.primary.Follow(p.replica)
	wantOnline(t, p.primary, 0)
	count.Release()
	p.wantSoleHolder(holdIfAny(attempt))
}

// A count of one replica arrives over a second after there are three.
func TestGrantOnACountThatArrivedLate(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		service := w.NewService("redis", sim.Config{Replicas: 3})
		newcomers := service.Replicas()[1:]
		for _, replica := range newcomers {
			replica.Crash()
		}
		c, link := service.NewClientWith("a", func(o *redis.Options) { o.ReadTimeout = patience })
		lock := rlock.New(c, "order")
		inspect(t, lock)
		outdateCount()

		late := link.Once(countsReplicas, sim.HoldReply())
		inspected := beside(t, func() error {
			_, err := lock.Inspect(t.Context())
			return err
		})
		late.Await()
		for _, replica := range newcomers {
			replica.Restart(0)
		}
		outdateCount()
		late.Release()
		_ = inspected()                   // only its count matters
		time.Sleep(10 * time.Millisecond) // the late count has been read

		for _, replica := range newcomers {
			replica.Lag()
		}
		wantFailure(t, startTry(w, lock), keyhold.ErrUnavailable)
		wantOnline(t, service.Primary(), 3)
	})
}
