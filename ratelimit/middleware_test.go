package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/ratelimit"
)

const served = http.StatusTeapot

var once = ratelimit.Window(1, 90500*time.Millisecond)

func guard(kh *keyhold.Client, limit ratelimit.Limit, opts ...ratelimit.MiddlewareOption) http.Handler {
	opts = append([]ratelimit.MiddlewareOption{ratelimit.Timeout(time.Minute)}, opts...)
	return ratelimit.Middleware(kh, "api", limit, opts...)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(served)
	}))
}

// visit calls h directly: peer is only text in the request.
func visit(ctx context.Context, t *testing.T, h http.Handler, peer, user string, want int) http.Header {
	t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.RemoteAddr = peer
	r.Header.Set("User", user)
	r.Header.Set("X-Forwarded-For", user)
	if h.ServeHTTP(w, r); w.Code != want {
		t.Fatalf("%s as %.20q: got status %d, want %d", peer, user, w.Code, want)
	}
	return w.Header()
}

func TestMiddlewareLimitsByAddressAndTrustsNoHeader(t *testing.T) {
	h, ctx := guard(freeze(t).kh, once), t.Context()
	visit(ctx, t, h, "192.0.2.1:1000", "", served)
	if got := visit(ctx, t, h, "192.0.2.1:2000", "192.0.2.9", 429).Get("Retry-After"); got != "91" {
		t.Fatalf("Retry-After is %q, want 90.5 seconds rounded up", got)
	}
	visit(ctx, t, h, "[::ffff:192.0.2.1]:1000", "", 429)
	visit(ctx, t, h, "192.0.2.1", "", 429)
	visit(ctx, t, h, "192.0.2.2:1000", "", served)
	visit(ctx, t, h, "[2001:db8::1]:1000", "", served)
	visit(ctx, t, h, "[2001:db8::2%eth0]:1000", "", 429)
	visit(ctx, t, h, "[2001:db8:0:1::1]:1000", "", served)
	visit(ctx, t, h, "@", "", served)
	visit(ctx, t, h, "", "", 429)
}

func TestMiddlewareKeysAreSeparateAndBounded(t *testing.T) {
	f, ctx := freeze(t), t.Context()
	h := guard(f.kh, once, ratelimit.KeyBy(func(r *http.Request) string { return r.Header.Get("User") }))
	long := strings.Repeat("u", 5000)
	for _, user := range []string{"", "ann", "bob", "192.0.2.1", "addr:192.0.2.1", long + "1", long + "2", "keyhold:{1}:queue:a"} {
		visit(ctx, t, h, "192.0.2.1:1000", user, served)
		visit(ctx, t, h, "192.0.2.1:1000", user, 429)
	}
	visit(ctx, t, h, "192.0.2.2:1000", "", served)
}

func TestMiddlewareFailsClosedUnlessToldOtherwise(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	f, ctx := freeze(t, keyhold.WithLogger(zap.New(core))), t.Context()
	f.SetError("LOADING Redis is loading the dataset in memory")
	closed, open := guard(f.kh, once), guard(f.kh, once, ratelimit.FailOpen())
	for range 3 {
		visit(ctx, t, closed, "192.0.2.1:1000", "", 503)
		visit(ctx, t, open, "192.0.2.1:1000", "", served)
	}
	if n := logs.FilterMessageSnippet("rate limit").Len(); n != 2 {
		t.Fatalf("logged %d times, want once for each middleware", n)
	}
}

func TestFailOpenIsOnlyForOutages(t *testing.T) {
	f, ctx := freeze(t), t.Context()
	gone, cancel := context.WithCancel(ctx)
	cancel()
	visit(gone, t, guard(f.kh, once, ratelimit.FailOpen()), "192.0.2.1:1000", "", 503)
	visit(ctx, t, guard(nil, once, ratelimit.FailOpen()), "192.0.2.1:1000", "", 500)
	visit(ctx, t, guard(f.kh, ratelimit.Limit{}, ratelimit.FailOpen()), "192.0.2.1:1000", "", 500)
	visit(ctx, t, guard(f.kh, once, ratelimit.FailOpen(), ratelimit.Timeout(0)), "192.0.2.1:1000", "", 500)
	is(t, f.Set("api:addr:192.0.2.1", "data"), nil)
	visit(ctx, t, guard(f.kh, once, ratelimit.FailOpen()), "192.0.2.1:1000", "", 500)
}
