package scenarios

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// In these scenarios a proxy or an ACL gets between a client and its INFO or WAIT.

// WAIT works beside a script that the server does not know, and meets a proxy's
// fault when the script is sent again.
func TestGrantAfterWaitWorkedBesideAnUnknownScript(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		c, link := p.NewClient("a")
		resent := false
		fault := link.Once(func(c sim.Command) bool {
			resent = resent || c[0] == "eval" && len(c.Calls()) > 0
			return c[0] == "wait" && resent
		}, proxyFault)
		worked := link.Once(sim.Named("wait"), sim.Count())
		wantErr(t, w.Start(rlock.New(c, "first")).Hold().Unlock(), nil)
		fault.Await()
		worked.Await()

		p.replica.Lag()
		p.wantSoleHolderAfterACrash(holdIfAny(startTry(w, rlock.New(c, "order"))))
	})
}

// Two connections make the first count. One finds the replica, and the other then
// meets a proxy's fault.
func TestFirstCountThatFailsAfterAnotherWorked(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		c, link := p.NewClient("a")
		slow := link.Once(sim.Named("hello"), sim.HoldRequest())
		inspected := beside(t, func() error {
			_, err := rlock.New(c, "first").Inspect(t.Context())
			return err
		})
		slow.Await()
		wantErr(t, w.Start(rlock.New(c, "second")).Hold().Unlock(), nil)
		fault := link.Once(countsReplicas, proxyFault)
		slow.Release()
		wantErr(t, inspected(), nil)
		fault.Await()

		p.replica.Lag()
		p.wantSoleHolderAfterACrash(holdIfAny(startTry(w, rlock.New(c, "order"))))
	})
}

// A proxy in front of a server with no replica starts to refuse INFO, in words of its own.
func TestLocksOutliveALateRefusalOfInfo(t *testing.T) {
	for _, refusal := range []string{"ERR unsupported command 'info'", "ERR command 'info' is denied"} {
		t.Run(refusal, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
				c, link := warmClient(t, redis, "a", keyhold.WithTTL(3*time.Second))
				link.On(sim.Named("info"), sim.Fail(refusal))
				wantErr(t, w.Start(rlock.New(c, "order")).Hold().Unlock(), nil)
			})
		})
	}
}

// The server refuses a command of go-redis's handshake for a moment, and never INFO.
func TestGrantAfterARefusedHandshake(t *testing.T) {
	for name, warm := range map[string]bool{"first contact": false, "later": true} {
		t.Run(name, func(t *testing.T) {
			pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
				c, link := p.NewClientWith("a", func(o *redis.Options) { o.ClientName = "orders" })
				lock := rlock.New(c, "order")
				if warm {
					wantErr(t, w.Start(lock).Hold().Unlock(), nil)
					outdateCount()
				}

				link.Deny("client")
				link.Cut()
				w.Until("a new connection is refused", func() bool {
					_, err := lock.TryLock(t.Context())
					return redis.IsPermissionError(err)
				})
				link.Allow("client")

				p.replica.Lag()
				p.wantSoleHolderAfterACrash(holdIfAny(startTry(w, lock)))
			})
		})
	}
}

// infoElsewhere has another server answer INFO, as a proxy that splits reads from writes may.
type infoElsewhere struct{ server *redis.Client }

func (infoElsewhere) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (infoElsewhere) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h infoElsewhere) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if cmd.Name() == "info" {
				cmd.SetErr(h.server.Process(ctx, cmd))
			}
		}
		return err
	}
}

// clientWithInfoFrom returns a client of the primary whose INFO goes to replica.
func clientWithInfoFrom(service *sim.Service, replica *sim.Server, name string, opts ...keyhold.ClientOption) *keyhold.Client {
	_, reader := service.NewClient(name + "-info")
	reader.Pin(replica)
	c, link := service.NewClient(name, opts...)
	link.Redis().AddHook(infoElsewhere{reader.Redis()})
	return c
}

func TestReplicaThatAnswersInfoVouchesForNothing(t *testing.T) {
	pairScenario(t, func(t *testing.T, w *sim.World, p pair) {
		_, err := w.Start(rlock.New(clientWithInfoFrom(p.Service, p.replica, "a"), "order")).Result()
		wantErr(t, err, keyhold.ErrUnavailable)
		if !strings.Contains(err.Error(), "WithReplicaAcks") {
			t.Errorf("the error names no cure: %v", err)
		}
		cured := clientWithInfoFrom(p.Service, p.replica, "cured", keyhold.WithReplicaAcks(1))
		wantErr(t, w.Start(rlock.New(cured, "order")).Hold().Unlock(), nil)
	})
}

// The replica that answers INFO has one replica of its own, and the primary has three.
func TestGrantOnTheCountOfAChainedReplica(t *testing.T) {
	sim.Run(t, func(t *testing.T, w *sim.World) {
		service := w.NewService("redis", sim.Config{Replicas: 4})
		replicas := service.Replicas()
		middle := replicas[0]
		replicas[3].Follow(middle)
		wantOnline(t, middle, 1)
		c := clientWithInfoFrom(service, middle, "a")

		replicas[1].Lag()
		replicas[2].Lag()
		wantFailure(t, startTry(w, rlock.New(c, "order")), keyhold.ErrUnavailable)
		wantOnline(t, service.Primary(), 3)
	})
}
