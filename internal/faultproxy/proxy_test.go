package faultproxy_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 30 * time.Second

// rig is a server, a proxy in front of it, and a client that never retries.
type rig struct {
	*testing.T
	ctx    context.Context
	server *miniredis.Miniredis
	proxy  *faultproxy.Proxy
	rdb    *redis.Client
}

func newRig(t *testing.T, start func(string) (*faultproxy.Proxy, error), protocol int) rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	r := rig{T: t, ctx: ctx, server: miniredis.RunT(t)}
	var err error
	r.proxy, err = start(r.server.Addr())
	r.check(err)
	r.rdb = redis.NewClient(&redis.Options{Addr: r.proxy.Addr(), Protocol: protocol, MaxRetries: -1, ReadTimeout: patience})
	t.Cleanup(func() {
		r.proxy.Close()
		r.rdb.Close()
	})
	return r
}

func parsingAndOpaque(t *testing.T, body func(rig)) {
	t.Run("parsing", func(t *testing.T) { body(newRig(t, faultproxy.Start, 3)) })
	t.Run("opaque", func(t *testing.T) { body(newRig(t, faultproxy.StartOpaque, 3)) })
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) stored(key string) string {
	value, _ := r.server.Get(key)
	return value
}

func (r rig) wantStored(key, want string) {
	r.Helper()
	if got := r.stored(key); got != want {
		r.Fatalf("the server has %s = %q, want %q", key, got, want)
	}
}

func (r rig) eventually(what string, done func() bool) {
	r.Helper()
	for ; !done(); time.Sleep(time.Millisecond) {
		if r.ctx.Err() != nil {
			r.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (r rig) connect() net.Conn {
	conn, err := net.Dial("tcp", r.proxy.Addr())
	r.check(err)
	r.Cleanup(func() { conn.Close() })
	r.check(conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

const incr = "*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n"

func TestDelayKeepsOrderAndOverlaps(t *testing.T) {
	parsingAndOpaque(t, func(r rig) {
		// One delay after another would take far longer than the test is given.
		const delay, n = 100 * time.Millisecond, 1000
		r.proxy.SetDelay(delay)
		conn := r.connect()
		start := time.Now()
		for range n {
			_, err := io.WriteString(conn, incr)
			r.check(err)
		}
		replies := bufio.NewReader(conn)
		_, err := replies.Peek(1)
		r.check(err)
		if took := time.Since(start); took < 2*delay {
			r.Fatalf("a round trip took %v", took)
		}
		for want := 1; want <= n; want++ {
			var got int
			_, err := fmt.Fscanf(replies, ":%d\n", &got)
			if err != nil || got != want {
				r.Fatalf("got reply %d, %v; want %d", got, err, want)
			}
		}
	})
}

func TestBlackHoleIsSilentAndHealsLate(t *testing.T) {
	parsingAndOpaque(t, func(r rig) {
		r.proxy.BlackHole()
		conn := r.connect()
		_, err := io.WriteString(conn, incr)
		r.check(err)
		r.check(conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			r.Fatalf("read: %v, want silence", err)
		}
		conn.Close()
		r.wantStored("n", "")
		r.proxy.Heal()
		r.eventually("the request lands", func() bool { return r.stored("n") == "1" })
		r.eventually("the hang-up follows", func() bool { return r.server.CurrentConnectionCount() == 0 })
	})
}

func TestBlackHoleOpenSparesNewConnections(t *testing.T) {
	parsingAndOpaque(t, func(r rig) {
		old := r.connect()
		r.eventually("the proxy has the connection", func() bool { return r.proxy.Conns() == 1 })
		if silenced := r.proxy.BlackHoleOpen(); silenced != 1 {
			r.Fatalf("%d connections were silenced, want 1", silenced)
		}
		_, err := io.WriteString(old, incr)
		r.check(err)
		r.check(r.rdb.IncrBy(r.ctx, "n", 10).Err())
		r.wantStored("n", "10")
		r.proxy.Heal()
		r.eventually("the request lands", func() bool { return r.stored("n") == "11" })
	})
}

func TestRefuseCutAndRetarget(t *testing.T) {
	parsingAndOpaque(t, func(r rig) {
		r.check(r.rdb.Ping(r.ctx).Err())
		r.proxy.Refuse()
		r.check(r.rdb.Set(r.ctx, "k", "first", 0).Err())
		r.proxy.Cut()
		if r.proxy.Conns() != 0 || r.rdb.Ping(r.ctx).Err() == nil || r.rdb.Ping(r.ctx).Err() == nil {
			r.Fatal("a connection got through")
		}

		other := miniredis.RunT(r)
		r.proxy.Retarget(other.Addr())
		r.proxy.Heal()
		r.check(r.rdb.Set(r.ctx, "k", "second", 0).Err())
		r.wantStored("k", "first")
		other.CheckGet(r, "k", "second")
		if r.proxy.Conns() != 1 || r.proxy.Accepted() != 2 {
			r.Fatalf("%d connections, %d accepted", r.proxy.Conns(), r.proxy.Accepted())
		}
	})
}

func TestDialLooksLikeADirectDial(t *testing.T) {
	r := newRig(t, faultproxy.Start, 3)
	addr := r.server.Addr()
	conn, err := r.proxy.Dial(r.ctx, "tcp", addr)
	r.check(err)
	defer conn.Close()
	if conn.RemoteAddr().String() != addr {
		t.Errorf("the remote address is %v", conn.RemoteAddr())
	}
	r.proxy.Refuse()
	if _, err := r.proxy.Dial(r.ctx, "tcp", addr); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("dial while refusing: %v", err)
	}
}

func TestBadInputIsTurnedAway(t *testing.T) {
	if _, err := faultproxy.Start("no port"); err == nil {
		t.Error("a bad target was accepted")
	}
	r := newRig(t, faultproxy.Start, 3)
	for _, garbage := range []string{"\n", "hello\r\n", "*x\r\n", "$-7\r\n", "*1\r\n$99999999999\r\n"} {
		conn := r.connect()
		_, err := io.WriteString(conn, garbage)
		r.check(err)
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("after %q: %v, want EOF", garbage, err)
		}
	}
}

func TestLargeBinaryValuesPassUnchanged(t *testing.T) {
	parsingAndOpaque(t, func(r rig) {
		value := strings.Repeat("\r\n*1\x00", 100_000)
		r.check(r.rdb.HSet(r.ctx, "h", "f", value, "empty", "").Err())
		if got := r.rdb.HGetAll(r.ctx, "h").Val(); len(got) != 2 || got["f"] != value {
			r.Fatal("the hash came back changed")
		}
	})
}

// BenchmarkRoundTrip shows the proxy's cost, and how close a delay comes to 2x1 ms.
func BenchmarkRoundTrip(b *testing.B) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			proxy, err := faultproxy.StartOpaque(miniredis.RunT(b).Addr())
			if err != nil {
				b.Fatal(err)
			}
			defer proxy.Close()
			proxy.SetDelay(delay)
			rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
			defer rdb.Close()
			for b.Loop() {
				if err := rdb.Ping(b.Context()).Err(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
