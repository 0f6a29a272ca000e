package sim

import (
	"cmp"
	"context"
	"net"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// bufferSize replaces go-redis's own, which take longer to allocate than a
// schedule takes to run.
const bufferSize = 512

// retryPause is within the range that go-redis uses by default.
const retryPause = 15 * time.Millisecond

func (l *Link) redisOptions() *redis.Options {
	// Nothing dials this address. go-redis would look a host name up in the DNS.
	options := &redis.Options{Addr: "127.0.0.1:0", Dialer: l.dial}
	fitToWorld(options)
	return options
}

func fitToWorld(options *redis.Options) {
	options.Protocol, options.DisableIdentity = 2, true
	options.ReadBufferSize, options.WriteBufferSize = bufferSize, bufferSize
	options.PoolSize = roomyPool
	// Between two different bounds go-redis would draw a pause that no seed decides.
	options.MinRetryBackoff, options.MaxRetryBackoff = retryPause, retryPause
	// The oldest go-redis that keyhold supports has no such fields.
	for _, name := range []string{"PipelineReadBufferSize", "PipelineWriteBufferSize"} {
		if field := reflect.ValueOf(options).Elem().FieldByName(name); field.IsValid() {
			field.SetInt(bufferSize)
		}
	}
}

// synRetry is how often a dial tries again to get through a partition.
const synRetry = time.Second

func (l *Link) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return l.dialServer(ctx, network, nil)
}

// dialServer dials the service's address if server is nil.
func (l *Link) dialServer(ctx context.Context, network string, server *Server) (net.Conn, error) {
	w := l.world
	c := read(w, func() *conn { return l.newConn(server) })
	if dialsForPubSub() {
		return c.connectAtOnce(network)
	}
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

// dialsForPubSub reports whether a [redis.PubSub] is the caller. That keeps a
// mutex locked while it connects, and virtual time stands still for as long as
// another goroutine waits for a mutex. So its connecting must take no time.
func dialsForPubSub() bool {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for {
		frame, more := frames.Next()
		if found := strings.Contains(frame.Function, "(*PubSub)."); found || !more {
			return found
		}
	}
}

func (c *conn) connectAtOnce(network string) (net.Conn, error) {
	c.instantHandshake = true
	connected, err := c.connect()
	if !connected {
		return nil, &net.OpError{Op: "dial", Net: network, Err: cmp.Or(err, error(syscall.EHOSTUNREACH))}
	}
	return c, nil
}

func (l *Link) newConn(dialled *Server) *conn {
	c := &conn{link: l, dialled: dialled, name: l.name + "#" + strconv.Itoa(len(l.conns)+1), readable: make(chan struct{}, 1)}
	c.requests = l.world.newPipe(c.name+" requests", &l.roundTrip, func() bool {
		return l.reaches(c.server) && !c.server.paused && c.waiting == nil && c.unserved == nil
	})
	c.replies = l.world.newPipe(c.name+" replies", &l.roundTrip, func() bool { return l.reaches(c.server) })
	l.conns = append(l.conns, c)
	return c
}

// connect reports false with no error if the attempt went unanswered.
func (c *conn) connect() (bool, error) {
	l := c.link
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	if l.partition {
		return false, nil
	}
	switch server := c.destination(); {
	case l.severed, server == nil && l.service.isolated == nil:
		return false, syscall.ECONNREFUSED
	case server == nil || !l.reaches(server):
		if l.service.cut.Resets {
			return false, syscall.ECONNREFUSED
		}
		return false, nil
	case server.down, server == l.avoided:
		return false, syscall.ECONNREFUSED
	default:
		c.server, c.boot = server, server.boots
		server.conns = append(server.conns, c)
		return true, nil
	}
}

func (l *Link) reaches(s *Server) bool { return !l.partition && !l.isCutFrom(s) }

// destination returns the server for a new connection, or nil if no Sentinel is
// there to ask. A failover client moves its pool too if it hears of another primary.
func (c *conn) destination() *Server {
	l := c.link
	switch {
	case c.dialled != nil:
		return c.dialled
	case l.pinned != nil:
		return l.pinned
	case len(l.service.sentinels) == 0 && l.cutOff:
		return l.service.isolated
	case len(l.service.sentinels) == 0:
		return l.service.primary
	}
	sentinel := l.sentinel()
	if sentinel == nil {
		return nil
	}
	l.moveTo(sentinel.primary)
	return sentinel.primary
}
