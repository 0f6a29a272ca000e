package keyholdotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/keyholdotel"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

// A watched client has its metrics, spans and logs in memory, and a proxy before its Redis.
type watched struct {
	t       *testing.T
	client  *keyhold.Client
	server  *keyholdtest.Server
	proxy   *faultproxy.Proxy
	reader  *sdkmetric.ManualReader
	spans   *tracetest.SpanRecorder
	tracers *sdktrace.TracerProvider
	logs    *observer.ObservedLogs
}

func watch(t *testing.T, ttl time.Duration, opts ...keyholdotel.Option) *watched {
	t.Parallel()
	w := &watched{t: t, server: keyholdtest.NewServer(t), proxy: faultproxy.New(), reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	w.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(w.spans))
	core, logs := observer.New(zap.DebugLevel)
	w.logs = logs
	rdb := redis.NewClient(&redis.Options{Addr: w.server.Addr(), Dialer: w.proxy.Dial})
	var err error
	w.client, err = keyhold.New(rdb, keyhold.WithTTL(ttl), keyhold.WithLogger(zap.New(core)), keyhold.WithReplicaAcks(0),
		keyholdotel.Instrument(append(opts, keyholdotel.WithTracerProvider(w.tracers),
			keyholdotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.reader))))...))
	w.is(err, nil)
	t.Cleanup(func() {
		w.client.Close()
		rdb.Close()
		w.proxy.Close()
	})
	return w
}

func (w *watched) is(err, want error) {
	w.t.Helper()
	if !errors.Is(err, want) {
		w.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (w *watched) lock(ctx context.Context, l keyhold.Locker) *keyhold.Hold {
	w.t.Helper()
	h, err := l.Lock(ctx)
	w.is(err, nil)
	return h
}

func (w *watched) eventually(condition func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			counts, _ := w.metrics()
			w.t.Fatalf("still not so, with metrics %v and logs %v", counts, w.logs.All())
		}
	}
}

// metrics returns each series that is not zero, as "name attribute-values...",
// with the value of a sum or the count of a histogram, and each histogram's total.
func (w *watched) metrics() (counts map[string]int64, totals map[string]float64) {
	var collected metricdata.ResourceMetrics
	w.is(w.reader.Collect(context.Background(), &collected), nil)
	counts, totals = map[string]int64{}, map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			series := func(attrs attribute.Set) string {
				key := strings.TrimPrefix(m.Name, "keyhold.")
				for _, a := range attrs.ToSlice() {
					key += " " + a.Value.AsString()
				}
				return key
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					counts[series(p.Attributes)] = p.Value
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					counts[series(p.Attributes)], totals[series(p.Attributes)] = int64(p.Count), p.Sum
				}
			}
		}
	}
	maps.DeleteFunc(counts, func(_ string, n int64) bool { return n == 0 })
	return counts, totals
}

func (w *watched) count(series string) int64 {
	counts, _ := w.metrics()
	return counts[series]
}

func (w *watched) shows(want map[string]int64) {
	w.t.Helper()
	if got, _ := w.metrics(); !maps.Equal(got, want) {
		w.t.Errorf("got metrics\n%v, want\n%v", got, want)
	}
}

// span waits for a span to end with the outcome.
func (w *watched) span(name, outcome string) (found sdktrace.ReadOnlySpan) {
	w.t.Helper()
	w.eventually(func() bool {
		for _, s := range w.spans.Ended() {
			if s.Name() == name && attr(s, "keyhold.outcome").AsString() == outcome {
				found = s
			}
		}
		return found != nil
	})
	return found
}

func attr(s sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(s.Attributes()...)
	value, _ := set.Value(key)
	return value
}

// logged waits for one warning that has the hold's name and owner, and the cause.
func (w *watched) logged(message string, h *keyhold.Hold, cause string) {
	w.t.Helper()
	w.eventually(func() bool { return w.logs.FilterMessageSnippet(message).Len() > 0 })
	entries := w.logs.FilterMessageSnippet(message).All()
	fields := entries[0].ContextMap()
	if len(entries) != 1 || entries[0].Level != zap.WarnLevel || fields["name"] != h.Name() || fields["owner"] != h.Owner() ||
		!strings.Contains(fmt.Sprint(fields["error"]), cause) {
		w.t.Errorf("logged %v, want one warning with %q, %q and %q", entries, h.Name(), h.Owner(), cause)
	}
}

func TestWaitAndHold(t *testing.T) {
	w := watch(t, time.Minute)
	theirs := w.lock(t.Context(), rlock.New(w.server.Client(), "order:42"))
	ctx, caller := w.tracers.Tracer("test").Start(t.Context(), "caller")
	began := time.Now()
	granted := make(chan *keyhold.Hold)
	go func() {
		h, _ := rlock.New(w.client, "order:42").Lock(ctx)
		granted <- h
	}()
	w.eventually(func() bool { return w.count("waiters rlock") == 1 })
	waiting := time.Now()
	w.shows(map[string]int64{"waiters rlock": 1})
	freed := time.Now()
	w.is(theirs.Unlock(), nil)
	h := <-granted
	holding := time.Now()
	w.shows(map[string]int64{"holds rlock": 1, "acquisitions rlock acquired": 1, "wait.duration rlock acquired": 1})
	done := time.Now()
	w.is(h.Unlock(), nil)
	w.shows(map[string]int64{"hold.duration rlock released": 1, "acquisitions rlock acquired": 1, "wait.duration rlock acquired": 1})

	_, totals := w.metrics()
	wait, hold := w.span("keyhold.wait", "acquired"), w.span("keyhold.hold", "released")
	for _, c := range []struct {
		span        sdktrace.ReadOnlySpan
		series      string
		least, most time.Duration
	}{
		{wait, "wait.duration rlock acquired", freed.Sub(waiting), holding.Sub(began)},
		{hold, "hold.duration rlock released", done.Sub(holding), time.Since(freed)},
	} {
		for _, seconds := range []float64{totals[c.series], c.span.EndTime().Sub(c.span.StartTime()).Seconds()} {
			if seconds < c.least.Seconds() || seconds > c.most.Seconds() {
				t.Errorf("%s took %v s, want %v to %v", c.span.Name(), seconds, c.least, c.most)
			}
		}
		if !c.span.Parent().Equal(caller.SpanContext()) || attr(c.span, "keyhold.name").AsString() != "order:42" || c.span.Status().Code != codes.Unset {
			t.Errorf("%s has parent %v, attributes %v and status %v", c.span.Name(), c.span.Parent(), c.span.Attributes(), c.span.Status())
		}
	}
	if attr(hold, "keyhold.owner").AsString() != h.Owner() || attr(hold, "keyhold.fence").AsInt64() != h.Fence() {
		t.Errorf("the hold has attributes %v", hold.Attributes())
	}
}

func TestRefusalsByOutcome(t *testing.T) {
	w := watch(t, time.Minute)
	ctx := t.Context()
	theirs := w.lock(ctx, rlock.New(w.server.Client(), "busy"))
	w.is(w.server.Redis().Set(ctx, "data", "x", 0).Err(), nil)
	w.proxy.On(faultproxy.Script("denied"), faultproxy.Fail("NOPERM no permissions"))
	canceled, cancel := context.WithCancel(ctx)
	cancel()
	expired, cancel := context.WithDeadline(ctx, time.Now())
	defer cancel()

	want := map[string]int64{}
	for _, c := range []struct {
		ctx           context.Context
		name, outcome string
		status        codes.Code
	}{
		{ctx, "busy", "busy", codes.Unset},
		{canceled, "busy", "canceled", codes.Unset},
		{expired, "busy", "deadline", codes.Error},
		{ctx, "data", "wrong_kind", codes.Error},
		{ctx, "denied", "unavailable", codes.Error},
		{ctx, "late", "closed", codes.Error},
	} {
		if c.outcome == "closed" {
			w.client.Close()
		}
		_, err := rlock.New(w.client, c.name).TryLock(c.ctx)
		if got := w.span("keyhold.wait", c.outcome).Status().Code; got != c.status {
			t.Errorf("%v has status %v, want %v", err, got, c.status)
		}
		want["acquisitions rlock "+c.outcome], want["wait.duration rlock "+c.outcome] = 1, 1
	}
	w.shows(want)
	if got := attr(w.span("keyhold.wait", "busy"), "keyhold.holder").AsString(); got != theirs.Owner() {
		t.Errorf("the holder is %q, want %q", got, theirs.Owner())
	}
}

func TestOutageIsCountedTracedAndLogged(t *testing.T) {
	w := watch(t, 2*time.Second)
	h := w.lock(t.Context(), rlock.New(w.client, "order:42"))
	w.proxy.On(faultproxy.Script("renew"), faultproxy.Fail("LOADING the dataset"))
	hold := w.span("keyhold.hold", "lost")
	w.is(h.Unlock(), keyhold.ErrLost)

	failures := w.count("renewal.failures rlock")
	w.shows(map[string]int64{"acquisitions rlock acquired": 1, "wait.duration rlock acquired": 1,
		"hold.duration rlock lost": 1, "losses rlock": 1, "renewal.failures rlock": max(failures, 1)})
	if hold.Status().Code != codes.Error || len(hold.Events()) == 0 || hold.Events()[0].Name != "renewal failed" {
		t.Errorf("the hold has status %v and events %v", hold.Status(), hold.Events())
	}
	w.logged("renewal failed", h, "LOADING")
	w.logged("lock lost", h, "LOADING")
}

func TestLossThatUnlockFinds(t *testing.T) {
	w := watch(t, time.Minute)
	h := w.lock(t.Context(), rlock.New(w.client, "order:42"))
	w.is(w.server.Redis().Del(t.Context(), "order:42").Err(), nil)
	w.is(h.Unlock(), keyhold.ErrLost)
	w.shows(map[string]int64{"acquisitions rlock acquired": 1, "wait.duration rlock acquired": 1, "hold.duration rlock lost": 1, "losses rlock": 1})
	w.logged("lock lost", h, "no longer has it")
}

func TestUnconfirmedReleaseAndCloseAreNoLosses(t *testing.T) {
	w := watch(t, time.Minute)
	h := w.lock(t.Context(), rlock.New(w.client, "a"))
	w.lock(t.Context(), rlock.New(w.client, "b"))
	w.proxy.On(faultproxy.Script("release"), faultproxy.Fail("NOPERM no permissions"))
	w.is(h.Unlock(), keyhold.ErrUnavailable)
	w.client.Close()
	w.span("keyhold.hold", "closed")
	w.shows(map[string]int64{"acquisitions rlock acquired": 2, "wait.duration rlock acquired": 2,
		"hold.duration rlock unconfirmed": 1, "hold.duration rlock closed": 1})
	w.logged("release not confirmed", h, "NOPERM")
}

func TestOrdinaryUseBalancesAndLogsNothing(t *testing.T) {
	w := watch(t, 3*time.Second)
	ctx := t.Context()
	mu, rw := rlock.New(w.client, "a"), rwlock.New(w.client, "rw")
	outer := w.lock(ctx, mu)
	first := outer.ValidUntil()
	w.is(w.lock(outer.Context(), mu).Unlock(), nil)
	_, err := mu.Lock(ctx, keyhold.Wait(10*time.Millisecond))
	w.is(err, keyhold.ErrBusy)
	w.eventually(func() bool { return outer.ValidUntil().Sub(first) > 100*time.Millisecond }) // renewed
	w.is(outer.Unlock(), nil)
	read, err := rw.Downgrade(w.lock(ctx, rw.Write()))
	w.is(err, nil)
	w.is(read.Unlock(), nil)
	w.is(w.lock(ctx, multilock.New(mu, rw.Read())).Unlock(), nil)
	w.client.Close()

	want := map[string]int64{"acquisitions rlock busy": 1, "wait.duration rlock busy": 1}
	for kind, n := range map[string]int64{"rlock": 2, "rwlock": 2, "multilock": 1} {
		want["acquisitions "+kind+" acquired"], want["wait.duration "+kind+" acquired"], want["hold.duration "+kind+" released"] = n, n, n
	}
	w.shows(want)
	if started, ended := len(w.spans.Started()), len(w.spans.Ended()); started != 11 || ended != 11 {
		t.Errorf("%d spans started and %d ended, want 11", started, ended)
	}
	if w.logs.Len() > 0 {
		t.Errorf("logged %v", w.logs.All())
	}
}

func TestGroupsAndNamesAreValidText(t *testing.T) {
	w := watch(t, time.Minute, nil, keyholdotel.WithGroup(func(name string) string { return name[:len(name)-1] }))
	for _, name := range []string{"\xff1", "\xff2", "3"} {
		w.is(w.lock(t.Context(), rlock.New(w.client, name)).Unlock(), nil)
	}
	if grouped, rest := w.count("acquisitions \uFFFD rlock acquired"), w.count("acquisitions rlock acquired"); grouped != 2 || rest != 1 {
		t.Errorf("counted %d in the group and %d outside, want 2 and 1", grouped, rest)
	}
	if name := attr(w.spans.Ended()[0], "keyhold.name").AsString(); !utf8.ValidString(name) || !strings.HasSuffix(name, "1") {
		t.Errorf("the span has the name %q", name)
	}
}
