package jobs_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// slowLimits allow n events, and regain none within a test.
func slowLimits(n int) []ratelimit.Limit {
	return []ratelimit.Limit{ratelimit.GCRA(1, time.Hour, n), ratelimit.Window(n, time.Hour)}
}

func allows(t *testing.T, l *ratelimit.Limiter, n, remaining int) {
	t.Helper()
	if r, err := l.AllowN(t.Context(), n); err != nil || !r.Allowed || r.Remaining != remaining || r.RetryAfter != 0 {
		t.Fatalf("AllowN(%d) = %+v, %v, want %d remaining", n, r, err, remaining)
	}
}

func TestAllowSpendsOnceWhateverIsResent(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		kh, proxy := rig.Proxied(t, d)
		for _, limit := range slowLimits(4) {
			name := rig.Name()
			l := ratelimit.New(kh, name, limit)
			late := proxy.Once(faultproxy.Script(name), faultproxy.DuplicateLater())
			allows(t, l, 1, 3)
			twice := proxy.Once(faultproxy.Script(name), faultproxy.Duplicate())
			allows(t, l, 1, 2)
			land(t, late)
			// The last of the allowance: a repeat that was not recognised would be refused.
			lost := proxy.Next(2, faultproxy.Script(name), faultproxy.CutBeforeReply())
			allows(t, l, 2, 0)
			gives(t, 3)(twice.Fired()+lost.Fired(), nil)
		}
	})
}

func TestAKeyRemembersItsLast16Grants(t *testing.T) {
	kh, proxy := rig.Proxied(t, single(t))
	for others, spent := range map[int]int{15: 16, 16: 18} {
		name := rig.Name()
		l := ratelimit.New(kh, name, ratelimit.Window(100, time.Hour))
		late := proxy.Once(faultproxy.Script(name), faultproxy.DuplicateLater())
		for i := range 1 + others {
			allows(t, l, 1, 99-i)
		}
		land(t, late)
		allows(t, l, 0, 100-spent)
	}
}

func TestLostRepliesNeverLetMoreThroughThanTheLimit(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		const events = 200
		kh, proxy := rig.Proxied(t, d)
		for _, limit := range slowLimits(events) {
			name, ctx := rig.Name(), patient(t)
			lost := dropReplies(proxy, name, 5)
			var (
				allowed atomic.Int32
				wg      sync.WaitGroup
			)
			for range 8 {
				wg.Go(func() {
					for {
						r, err := ratelimit.New(kh, name, limit).Allow(ctx)
						if r.Allowed {
							allowed.Add(1)
						} else if !errors.Is(err, keyhold.ErrUnavailable) {
							return
						}
					}
				})
			}
			wg.Wait()
			rig.Is(t, ctx.Err(), nil)
			if n := allowed.Load(); n == 0 || n > events || lost.Fired() == 0 {
				t.Fatalf("allowed %d of %d, with %d replies lost", n, events, lost.Fired())
			}
		}
	})
}

func TestAResentWaitKeepsItsTurn(t *testing.T) {
	everywhere(t, func(t *testing.T, d testenv.Deployment) {
		const period = 300 * time.Millisecond
		kh, proxy := rig.Proxied(t, d)
		rdb := testenv.Client(t, d)
		for _, limit := range []ratelimit.Limit{ratelimit.GCRA(1, period, 1), ratelimit.Window(1, period)} {
			name, began := rig.Name(), time.Now()
			l := ratelimit.New(kh, name, limit)
			allows(t, l, 1, 0)
			lost := proxy.Once(faultproxy.Script(name), faultproxy.CutBeforeReply())
			_, err := l.Wait(patient(t))
			rig.Is(t, err, nil)
			if took := time.Since(began); took < period || lost.Fired() != 1 {
				t.Fatalf("two events passed in %v, with %d replies lost", took, lost.Fired())
			}
			value := rdb.Get(t.Context(), name).Val()
			if receipts := value[strings.LastIndex(value, " ")+1:]; len(receipts) > 2*8 {
				t.Fatalf("the key has more than two grants: %q", value)
			}
			rig.Eventually(t, "the key expires", func() bool { return rdb.Exists(t.Context(), name).Val() == 0 })
		}
	})
}

func TestLimiterWaitRidesOutAnOutageForATTL(t *testing.T) {
	const ttl = 500 * time.Millisecond
	d, name, limit := single(t), rig.Name(), ratelimit.Window(5, time.Hour)
	rdb, proxy := testenv.ProxiedClient(t, d)
	l := ratelimit.New(rig.On(t, rdb), name, limit)
	wait := func(l *ratelimit.Limiter) error {
		_, err := l.Wait(patient(t))
		return err
	}
	lost := proxy.On(faultproxy.Script(name), faultproxy.CutBeforeReply())
	done := goCall(func() error { return wait(l) })
	rig.Is(t, lost.WaitN(patient(t), 7), nil)
	lost.Remove()
	rig.Is(t, <-done, nil)
	allows(t, l, 0, 4)

	loading(proxy, name)
	_, err := l.Allow(t.Context())
	rig.Is(t, err, keyhold.ErrUnavailable)
	began := time.Now()
	err = wait(ratelimit.New(rig.On(t, rdb, keyhold.WithTTL(ttl)), name, limit))
	if took := time.Since(began); !errors.Is(err, keyhold.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || took < ttl {
		t.Fatalf("got %v after %v", err, took)
	}
}

func TestMiddlewareDoesNotWaitForASilentRedis(t *testing.T) {
	kh, proxy := rig.Proxied(t, single(t))
	name, limit := rig.Name(), ratelimit.Window(5, time.Hour)
	allows(t, ratelimit.New(kh, name, limit), 1, 4)
	proxy.BlackHole()
	for want, policy := range map[int]ratelimit.MiddlewareOption{http.StatusServiceUnavailable: {}, http.StatusNotFound: ratelimit.FailOpen()} {
		w := httptest.NewRecorder()
		guard := ratelimit.Middleware(kh, name, limit, ratelimit.Timeout(50*time.Millisecond), policy)
		began := time.Now()
		guard(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		// Left to itself, the call would be given up after two timeouts of 3 seconds.
		if took := time.Since(began); w.Code != want || took >= 3*time.Second {
			t.Fatalf("got status %d after %v, want %d", w.Code, took, want)
		}
	}
}
