// Package faultproxy is a loopback TCP proxy that breaks the link between a
// client and Redis on demand.
//
// Methods of [Proxy] break the whole link: delay, black hole, cut, refusal.
// Rules break single commands, in RESP2 or RESP3. A rule pairs a [Matcher] with
// an [Action]:
//
//	rule := proxy.Once(faultproxy.Script("lock:a"), faultproxy.HoldRequest())
//	go acquire(ctx)
//	err := rule.Wait(ctx) // the request is now stuck in the proxy
//	cancel()
//	rule.Release()                    // it reaches Redis late
//	replies, err := rule.Replies(ctx) // and has now been executed
//
// A [Network] stands in front of several servers, and parts them from each other.
//
// Like TCP, the proxy never reorders a connection: whatever is held or delayed
// holds up what follows it. Everything here is safe for concurrent use.
package faultproxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const dialTimeout = 5 * time.Second

// Proxy carries connections to Redis and injects faults into all of them.
// Connections come in through [Proxy.Addr] or [Proxy.Dial].
type Proxy struct {
	opaque   bool
	listener net.Listener // nil for a proxy made by New
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	delay    atomic.Int64
	rules    atomic.Pointer[[]*Rule] // replaced under mu, never modified

	mu        sync.Mutex // guards what follows
	target    string
	links     map[*link]struct{}
	accepted  int
	refusing  bool
	blackHole bool
}

// New returns a proxy with no address of its own. Give its [Proxy.Dial] to a
// client as the Dialer, and it covers that client's links to every server.
func New() *Proxy {
	p := &Proxy{links: map[*link]struct{}{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.rules.Store(new([]*Rule))
	return p
}

// Start listens on a free loopback port and forwards to the Redis at target.
func Start(target string) (*Proxy, error) { return start(target, false) }

// StartOpaque is [Start] for a proxy that does not parse what it carries. It is
// the cheapest, and the one for TLS and replication streams. It has whole-link
// faults only: adding a rule panics, and it sees no subscribers.
func StartOpaque(target string) (*Proxy, error) { return start(target, true) }

func start(target string, opaque bool) (*Proxy, error) {
	if _, _, err := net.SplitHostPort(target); err != nil {
		return nil, fmt.Errorf("faultproxy: target: %w", err)
	}
	listener, err := listen()
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	p := New()
	p.target, p.opaque, p.listener = target, opaque, listener
	p.running.Go(p.accept)
	return p, nil
}

func listen() (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
}

// Addr is the address that clients connect to, or "" for a proxy made by [New].
func (p *Proxy) Addr() string {
	if p.listener == nil {
		return ""
	}
	return p.listener.Addr().String()
}

func (p *Proxy) accept() {
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, or the peer has already given up.
			time.Sleep(10 * time.Millisecond)
			continue
		}
		p.mu.Lock()
		target := p.target
		p.mu.Unlock()
		p.running.Go(func() {
			client := conn.(*net.TCPConn)
			server, err := p.dialServer(p.ctx, target)
			if err != nil {
				_ = client.SetLinger(0) // Reset, the nearest thing to a refusal.
				client.Close()
				return
			}
			p.join(client, server, target)
		})
	}
}

// Dial connects to the Redis at addr through the proxy. It has the signature of
// go-redis's Dialer option, and fails as a direct dial would if addr is down.
func (p *Proxy) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	server, err := p.dialServer(ctx, addr)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair()
	if err != nil {
		server.Close()
		return nil, err
	}
	p.join(far, server, addr)
	return dialedConn{near, server.RemoteAddr()}, nil
}

// dialedConn reports the server's address, by which a Sentinel client decides
// which connections to drop after a failover.
type dialedConn struct {
	*net.TCPConn
	remote net.Addr
}

func (c dialedConn) RemoteAddr() net.Addr { return c.remote }

// socketPair returns real sockets: net.Pipe has no buffer, and go-redis cannot
// check its health.
func socketPair() (near, far *net.TCPConn, err error) {
	listener, err := listen()
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err != nil {
		return nil, nil, err
	}
	if far, err = listener.AcceptTCP(); err != nil {
		near.Close()
		return nil, nil, err
	}
	return near, far, nil
}

func (p *Proxy) dialServer(ctx context.Context, addr string) (*net.TCPConn, error) {
	p.mu.Lock()
	refusing := p.refusing
	p.mu.Unlock()
	if refusing || p.ctx.Err() != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	return dial(ctx, addr)
}

func dial(ctx context.Context, addr string) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

func (p *Proxy) join(client, server *net.TCPConn, addr string) {
	l := newLink(p, client, server, addr)
	p.mu.Lock()
	defer p.mu.Unlock()
	// Checked again, so that no dial under way slips past Refuse and Cut.
	if p.refusing || p.ctx.Err() != nil {
		l.close()
		return
	}
	p.accepted++
	p.links[l] = struct{}{}
	l.stall(p.blackHole)
	p.running.Go(func() {
		l.run()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	})
}

// SetDelay adds d to each direction, so 2d to a round trip; 0 removes it. It is
// latency and not a rate limit: data in flight overlaps.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// BlackHole silences every connection, new ones too, until [Proxy.Heal]. No data
// and no close gets through, and nothing is reset.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blackHole = true
	for l := range p.links {
		l.stall(true)
	}
}

// BlackHoleOpen silences the connections that are open now, until [Proxy.Heal], and
// returns their number. New connections work, as behind a gateway that has forgotten
// the idle ones.
func (p *Proxy) BlackHoleOpen() int { return p.silence(func(*link) bool { return true }) }

// BlackHoleSubscribers silences the connections that are subscribed now, until
// [Proxy.Heal], and returns their number. New connections work. To silence those
// as well, add the rule On(Subscribe(), BlackHoleConn()).
func (p *Proxy) BlackHoleSubscribers() int { return p.silence((*link).subscribed) }

func (p *Proxy) silence(keep func(*link) bool) int {
	links := p.open(keep)
	for _, l := range links {
		l.stall(true)
	}
	return len(links)
}

// Refuse turns new connections away until [Proxy.Heal]; open ones carry on.
// Through Addr they are reset at once, and Dial reports "connection refused".
// Refuse followed by Cut is a server that is down.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = true
}

// Heal ends black holes and refusal; rules and the delay stay. What was sent
// into a black hole now arrives late, as TCP would retransmit it, even if its
// sender has gone. To lose it instead, call Cut first.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blackHole, p.refusing = false, false
	for l := range p.links {
		l.stall(false)
	}
}

// Cut closes every open connection and loses what is in flight, except that a
// request kept by [HoldRequest] can still be delivered.
func (p *Proxy) Cut() {
	for _, l := range p.allLinks() {
		l.cut()
	}
}

// CutSubscribers closes the subscribed connections and returns their number.
func (p *Proxy) CutSubscribers() int {
	subscribers := p.open((*link).subscribed)
	for _, l := range subscribers {
		l.cut()
	}
	return len(subscribers)
}

// Retarget sends new connections to Addr on to target. Open ones stay where they
// are until cut.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Conns is the number of connections that clients have open.
func (p *Proxy) Conns() int { return len(p.open(func(*link) bool { return true })) }

// Subscribers is the number of open connections on which the server has
// confirmed at least one subscription that still stands.
func (p *Proxy) Subscribers() int { return len(p.open((*link).subscribed)) }

// Accepted is the number of connections ever carried.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

func (p *Proxy) allLinks() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.links))
}

func (p *Proxy) open(keep func(*link) bool) []*link {
	return slices.DeleteFunc(p.allLinks(), func(l *link) bool { return l.clientGone.Load() || !keep(l) })
}

// Close drops every connection and all that is held, and returns once the
// proxy's goroutines have ended. It may be called again, and never fails.
func (p *Proxy) Close() error {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	if p.listener != nil {
		p.listener.Close()
	}
	for _, l := range p.allLinks() {
		l.close()
	}
	p.running.Wait()
	return nil
}
