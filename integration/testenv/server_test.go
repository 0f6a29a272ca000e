package testenv_test

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestServerPausesDiesAndRestartsEmpty(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := testenv.NewServer(t, "--maxmemory", "64mb")
	info, err := s.Info(ctx, "server")
	check(t, err)
	t.Logf("redis_version %s, valkey_version %s", info["redis_version"], info["valkey_version"])
	check(t, s.Admin().Set(ctx, "k", "v", 0).Err())

	check(t, s.Pause(ctx))
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if s.Admin().Ping(brief).Err() == nil || !listening(s.Addr()) {
		t.Fatal("a paused server must accept connections and answer nothing")
	}
	check(t, s.Resume(ctx))
	check(t, s.Admin().Get(ctx, "k").Err())

	check(t, s.Pause(ctx))
	check(t, s.Kill(ctx))
	if listening(s.Addr()) || s.State() != testenv.Killed || s.Resume(ctx) == nil {
		t.Fatal("a killed server is still there")
	}

	check(t, s.Restart(ctx))
	if n, err := s.Admin().DBSize(ctx).Result(); n != 0 || err != nil {
		t.Fatalf("after a restart: %d keys, %v", n, err)
	}
	if got := s.Admin().ConfigGet(ctx, "maxmemory").Val()["maxmemory"]; got != "67108864" {
		t.Fatalf("maxmemory is %q", got)
	}

	check(t, s.Pause(ctx))
	check(t, s.Close())
	if listening(s.Addr()) || s.Restart(ctx) == nil {
		t.Fatal("a closed server is still there")
	}
}

func TestServersAreIndependentAndOnLoopback(t *testing.T) {
	t.Parallel()
	for _, s := range testenv.NewServers(t, 3) {
		if n := s.Admin().Incr(t.Context(), "n").Val(); n != 1 {
			t.Errorf("INCR on %s gave %d", s.Addr(), n)
		}
		if bind := s.Admin().ConfigGet(t.Context(), "bind").Val()["bind"]; bind != "127.0.0.1" {
			t.Errorf("%s is bound to %q", s.Addr(), bind)
		}
	}
}

func TestBadArgumentIsReportedInTheServersWords(t *testing.T) {
	t.Parallel()
	_, err := testenv.Default(t).StartServer(t.Context(), "--no-such-option", "1")
	if err == nil || !strings.Contains(err.Error(), "no-such-option") {
		t.Fatalf("got %v", err)
	}
}

func TestServerWithAPasswordStarts(t *testing.T) {
	t.Parallel()
	s := testenv.NewServer(t, "--requirepass", "secret")
	check(t, testenv.Client(t, s, func(o *redis.UniversalOptions) { o.Password = "secret" }).Ping(t.Context()).Err())
	if testenv.Client(t, s).Ping(t.Context()).Err() == nil {
		t.Fatal("no password was needed")
	}
}

func TestTLSIsVerified(t *testing.T) {
	t.Parallel()
	s := testenv.NewTLS(t)
	check(t, testenv.Client(t, s).Ping(t.Context()).Err())
	if conn, err := tls.Dial("tcp", s.Addr(), nil); err == nil {
		conn.Close()
		t.Fatal("the certificate was trusted without the server's Options")
	}
}

func TestARunningServerPassesALeakCheck(t *testing.T) {
	before := goleak.IgnoreCurrent()
	check(t, testenv.NewServer(t).Admin().Ping(t.Context()).Err())
	goleak.VerifyNone(t, append(testenv.LeakOptions(), before)...)
}
