package scenarios

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// A tunnel is a hook that makes the application's connections itself.
type tunnel goredis.DialHook

func (d tunnel) DialHook(goredis.DialHook) goredis.DialHook { return goredis.DialHook(d) }

func (tunnel) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook { return next }

func (tunnel) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}

// tunnelledClient reaches redis by a hook. Without that, its options lead to direct.
func tunnelledClient(redis *sim.Service, direct goredis.DialHook, opts ...keyhold.ClientOption) (*keyhold.Client, *sim.Link) {
	var hook tunnel
	c, link := redis.NewClientWith("a", func(o *goredis.Options) { hook, o.Dialer, o.PoolSize = o.Dialer, direct, 4 }, opts...)
	link.Redis().AddHook(hook)
	return c, link
}

func TestTheReserveDialsThroughTheApplicationsHook(t *testing.T) {
	const ttl = 3 * time.Second
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		noRoute := func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: net.ErrClosed}
		}
		c, link := tunnelledClient(redis, noRoute, keyhold.WithTTL(ttl))
		hold := w.Start(rlock.New(c, "order")).Hold()
		// Two of four connections are left, so the pool itself would do.
		for range 2 {
			go link.Redis().BLPop(context.Background(), 2*ttl, "jobs")
		}
		time.Sleep(2*ttl + time.Second)
		wantHeld(t, hold)
	})
}

func TestTheReserveTakesNoLockOnAServerThatTheApplicationsHookAvoids(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		_, elsewhere := w.NewService("other", sim.Config{}).NewClient("elsewhere")
		c, link := tunnelledClient(redis, elsewhere.Redis().Options().Dialer)
		inspect(t, rlock.New(c, "warm-up"))
		rival := w.Start(rlock.New(newClient(redis, "rival"), "order")).Hold()
		for range 2 {
			go link.Redis().BLPop(context.Background(), 8*time.Second, "jobs")
		}
		time.Sleep(time.Second)
		second := w.Start(rlock.New(c, "order"))
		if time.Sleep(6 * time.Second); second.Returned() && second.Hold().Err() == nil && rival.Err() == nil {
			t.Error("two clients hold the lock")
		}
		time.Sleep(2 * time.Second)
	})
}

// Redis may be at its maxclients, or the DNS or the Sentinels may be down.
func TestAHoldIsKeptOverThePoolsIdleConnectionsWhileNoNewOneCanBeMade(t *testing.T) {
	const ttl = 3 * time.Second
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		var refusing atomic.Bool
		c, link := redis.NewClientWith("a", func(o *goredis.Options) {
			dial := o.Dialer
			o.PoolSize, o.Dialer = 8, func(ctx context.Context, network, addr string) (net.Conn, error) {
				if refusing.Load() {
					return nil, &net.OpError{Op: "dial", Net: network, Err: errors.New("no such host")}
				}
				return dial(ctx, network, addr)
			}
		}, keyhold.WithTTL(ttl))
		link.FillPool(time.Second)
		hold := w.Start(rlock.New(c, "order")).Hold()
		time.Sleep(ttl)

		refusing.Store(true)
		for range 4 {
			go link.Redis().BLPop(context.Background(), 2*ttl, "jobs")
		}
		time.Sleep(2*ttl - time.Second)
		wantErr(t, link.Redis().Ping(t.Context()).Err(), nil)
		time.Sleep(2 * time.Second)
		wantHeld(t, hold)
	})
}

// A timelessConn is like one through SSH, for which go-redis has timeouts of -2.
type timelessConn struct{ net.Conn }

var errNoDeadlines = errors.New("deadline not supported")

func (timelessConn) SetReadDeadline(time.Time) error  { return errNoDeadlines }
func (timelessConn) SetWriteDeadline(time.Time) error { return errNoDeadlines }

func TestTheReserveSetsNoDeadlineIfTheApplicationSetsNone(t *testing.T) {
	scenario(t, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		c, link := redis.NewClientWith("a", func(o *goredis.Options) {
			dial := o.Dialer
			o.ReadTimeout, o.WriteTimeout = -2, -2
			o.PoolSize, o.Dialer = 8, func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := dial(ctx, network, addr)
				return timelessConn{conn}, err
			}
		})
		wantAllowed(t, c, time.Second)
		for range 4 {
			go link.Redis().Do(context.Background(), "blpop", "jobs", 2)
		}
		time.Sleep(100 * time.Millisecond)
		defer time.Sleep(2 * time.Second)
		wantAllowed(t, c, time.Second)
	})
}
