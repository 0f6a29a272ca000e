package pubsub

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A connection that is silent for one heartbeat is pinged, and one that is
	// silent for the next as well is replaced.
	heartbeat = 2 * time.Second

	firstRedial = 10 * time.Millisecond
	lastRedial  = 500 * time.Millisecond
)

// serve runs one connection after another while there are subscriptions.
func (h *Hub) serve() {
	pause := firstRedial
	for h.needed() {
		began := time.Now()
		c := connection{hub: h, ps: h.rdb.Subscribe(h.ctx), asked: map[string]*channel{}}
		if c.run() == nil {
			continue
		}
		// A cluster client would go on dialling a node that has failed over.
		if cluster, ok := h.rdb.(*redis.ClusterClient); ok {
			cluster.ReloadState(h.ctx)
		}
		if time.Since(began) > heartbeat {
			pause = firstRedial
		}
		select {
		case <-time.After(pause):
		case <-h.ctx.Done():
		}
		pause = min(2*pause, lastRedial)
	}
}

// needed reports whether to go on serving, and marks the end if not.
func (h *Hub) needed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.channels) > 0 && h.ctx.Err() == nil {
		return true
	}
	close(h.stopped)
	h.stopped = nil
	return false
}

var errDeaf = errors.New("pubsub: the connection hears nothing")

// A connection is one go-redis PubSub, given up at its first fault.
type connection struct {
	hub   *Hub
	ps    *redis.PubSub
	asked map[string]*channel
	heard atomic.Bool // since the last heartbeat
}

// run returns nil when the connection is no longer needed, or else its fault.
func (c *connection) run() error {
	// The first channel decides which cluster node is dialled, so it comes
	// before the first read.
	if err := c.reconcile(); err != nil || len(c.asked) == 0 {
		return errors.Join(err, c.ps.Close())
	}
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		c.read()
	}()
	err := c.tend(broken)
	_ = c.ps.Close() // only to end the read
	<-broken
	for _, name := range sortedNames(c.hub.snapshot()) {
		c.hub.setLive(name, false)
	}
	return err
}

func (c *connection) tend(broken <-chan struct{}) (err error) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	pinged := false
	for err == nil && len(c.asked) > 0 {
		select {
		case <-c.hub.ctx.Done():
			return nil
		case <-broken:
			return errDeaf
		case <-c.hub.suspect:
			return errDeaf
		case <-c.hub.changed:
			err = c.reconcile()
		case <-ticker.C:
			silent := !c.heard.Swap(false)
			if silent && pinged {
				return errDeaf
			}
			if pinged = silent; pinged {
				err = c.ping()
			}
		}
	}
	return err
}

// ping also asks again for the channels that were refused.
func (c *connection) ping() error {
	for _, name := range sortedNames(c.asked) {
		if !c.asked[name].live.Load() {
			if err := c.ps.Subscribe(c.hub.ctx, name); err != nil {
				return err
			}
		}
	}
	return c.ps.Ping(c.hub.ctx)
}

// reconcile names one channel per command, since the server refuses a command
// whole if it denies any channel in it.
func (c *connection) reconcile() error {
	wanted := c.hub.snapshot()
	for _, name := range sortedNames(wanted) {
		if c.asked[name] != wanted[name] {
			if err := c.ps.Subscribe(c.hub.ctx, name); err != nil {
				return err
			}
		}
	}
	for _, name := range sortedNames(c.asked) {
		if wanted[name] == nil {
			if err := c.ps.Unsubscribe(c.hub.ctx, name); err != nil {
				return err
			}
		}
	}
	c.asked = wanted
	return nil
}

// sortedNames keeps the order of a map off the wire, so that a run can be repeated.
func sortedNames(channels map[string]*channel) []string { return slices.Sorted(maps.Keys(channels)) }

func (c *connection) read() {
	for {
		received, err := c.ps.Receive(c.hub.ctx)
		if err != nil && !c.survives(err) {
			return
		}
		c.heard.Store(true)
		switch m := received.(type) {
		case *redis.Message:
			c.hub.deliver(m.Channel, m.Payload)
		case *redis.Subscription:
			c.hub.setLive(m.Channel, m.Kind == "subscribe")
		}
	}
}

// survives reports whether err only refused one command. After any other error
// go-redis dials again by itself, and the listeners would not learn of the gap.
func (c *connection) survives(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return false
	}
	if c.hub.refused != nil {
		c.hub.refused(err)
	}
	return redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command")
}
