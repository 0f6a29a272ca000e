package sim

import (
	"context"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
)

// nearby is the round trip of a link or a replica that was given no other.
const nearby = 200 * time.Microsecond

// A Link is the network between one client and its [Service].
type Link struct {
	world   *World
	name    string
	service *Service
	redis   *redis.Client
	client  *keyhold.Client

	roundTrip time.Duration
	pinned    *Server // that new connections go to; nil for the service's primary
	partition bool
	severed   bool
	denied    []string
	rules     []*Rule
	conns     []*conn
	troubles  []Span
}

// A Span is a stretch of virtual time, with both ends included.
type Span struct{ From, To time.Duration }

// NewClient returns a keyhold client of the service, labelled with name, and its
// link. The world closes the client when it ends.
func (s *Service) NewClient(name string, opts ...keyhold.ClientOption) (*keyhold.Client, *Link) {
	w := s.world
	l := &Link{world: w, name: name, service: s, roundTrip: nearby}
	l.redis = redis.NewClient(&redis.Options{
		// Nothing dials this address. go-redis would look a host name up in the DNS.
		Addr: "127.0.0.1:0", Dialer: l.dial, Protocol: 2, DisableIdentity: true,
		// The default buffers cost more to allocate than a schedule does to run.
		ReadBufferSize: 512, WriteBufferSize: 512,
		// A caller that waits for the pool takes a timer from a list that go-redis
		// shares between bubbles, which is fatal. So the pool must never be full.
		PoolSize: 256,
	})
	client, err := keyhold.New(l.redis, append([]keyhold.ClientOption{keyhold.WithLabel(name)}, opts...)...)
	if err != nil {
		w.t.Fatal(err)
	}
	l.client = client
	w.mu.Lock()
	defer w.mu.Unlock()
	w.links = append(w.links, l)
	return client, l
}

// Redis returns the go-redis client that the keyhold client was made from.
func (l *Link) Redis() *redis.Client { return l.redis }

// SetRoundTrip makes a round trip take between 80% and 100% of d.
func (l *Link) SetRoundTrip(d time.Duration) {
	l.world.change(l.name, "has a round trip of "+d.String(), func() { l.roundTrip = d })
}

// Pin sends new connections to s, as for a client that has missed a failover.
// With nil they follow the service's primary again.
func (l *Link) Pin(s *Server) {
	what := "dials the primary"
	if s != nil {
		what = "dials " + s.name
	}
	l.world.change(l.name, what, func() { l.pinned = s })
}

// Deny refuses the client a command, in its scripts too, as an ACL would.
func (l *Link) Deny(command string) {
	l.world.change(l.name, "is denied "+command, func() { l.denied = append(l.denied, command) })
}

// Partition stops all traffic until Heal. What was sent meanwhile then lands
// late, unless [Link.Cut] has lost it.
func (l *Link) Partition() { l.world.change(l.name, "is partitioned", func() { l.partition = true }) }

// Heal ends a partition.
func (l *Link) Heal() { l.world.change(l.name, "is healed", func() { l.partition = false }) }

// Cut resets every connection, and loses what is on its way.
func (l *Link) Cut() { l.world.change(l.name, "is cut", l.cut) }

// Sever cuts the link for good. To Redis, that is a crash of the client.
func (l *Link) Sever() {
	l.world.change(l.name, "is severed", func() {
		l.severed = true
		l.cut()
	})
}

func (l *Link) cut() {
	for _, c := range l.conns {
		c.cut()
	}
}

// Subscribed reports whether a server has a subscription of this client's.
func (l *Link) Subscribed() bool {
	return read(l.world, func() bool {
		return slices.ContainsFunc(l.conns, func(c *conn) bool { return len(c.channels) > 0 })
	})
}

// Troubles returns the times at which the client's traffic met a fault. Some
// come long after their cause, as when it picks a dead connection from its pool.
func (l *Link) Troubles() []Span {
	return read(l.world, func() []Span { return slices.Clone(l.troubles) })
}

func (l *Link) noteTrouble(from, to time.Duration) { l.troubles = append(l.troubles, Span{from, to}) }

// synRetry is how often a dial tries again to get through a partition.
const synRetry = time.Second

func (l *Link) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	w := l.world
	c := read(w, l.newConn)
	began, wait := w.Now(), read(w, func() time.Duration { return c.requests.latency() + c.replies.latency() })
	var err error
	for connected := false; !connected && err == nil; wait = synRetry {
		select {
		case <-time.After(wait):
			connected, err = c.connect()
		case <-ctx.Done():
			err = ctx.Err()
		}
		if !connected {
			w.mu.Lock()
			l.noteTrouble(began, w.Now()+synRetry)
			w.mu.Unlock()
		}
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return c, nil
}

func (l *Link) newConn() *conn {
	c := &conn{link: l, name: l.name + "#" + strconv.Itoa(len(l.conns)+1), readable: make(chan struct{}, 1)}
	c.requests = l.world.newPipe(c.name+" requests", &l.roundTrip, func() bool {
		return !l.partition && !c.server.paused && c.waiting == nil
	})
	c.replies = l.world.newPipe(c.name+" replies", &l.roundTrip, func() bool { return !l.partition })
	l.conns = append(l.conns, c)
	return c
}

// connect reports false with no error if the attempt went unanswered.
func (c *conn) connect() (bool, error) {
	l := c.link
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	server := l.pinned
	if server == nil {
		server = l.service.primary
	}
	switch {
	case l.partition:
		return false, nil
	case l.severed || server.down:
		return false, syscall.ECONNREFUSED
	}
	c.server, c.boot = server, server.boots
	server.conns = append(server.conns, c)
	return true, nil
}
