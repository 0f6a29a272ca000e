package sim_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// Some versions of go-redis resolve a client's address even if it has a Dialer.
func TestClientsLookNoNameUp(t *testing.T) {
	var lookups atomic.Int32
	resolver := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = resolver })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		lookups.Add(1)
		return nil, errors.New("the simulator has no DNS")
	}}

	sim.Run(t, func(t *testing.T, w *sim.World) {
		c, link := w.NewService("redis", sim.Config{}).NewClient("a")
		hold := w.Start(rlock.New(c, "order")).Hold()
		link.Cut()
		if err := hold.Unlock(); err != nil {
			t.Error(err)
		}
	})
	if n := lookups.Load(); n > 0 {
		t.Errorf("the resolver was asked %d times", n)
	}
}
