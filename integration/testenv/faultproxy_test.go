package testenv_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// The proxy's own tests use an embedded server. These check what only a real one
// can show: how it frames pub/sub, and that it runs a request from a closed client.

func overBothProtocols(t *testing.T, body func(ctx context.Context, t *testing.T, direct, rdb redis.UniversalClient, proxy *faultproxy.Proxy)) {
	t.Parallel()
	d := testenv.Shared(t, testenv.SingleTopology)
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			rdb, proxy := testenv.ProxiedClient(t, d, func(o *redis.UniversalOptions) { o.Protocol, o.MaxRetries = protocol, -1 })
			body(ctx, t, testenv.Client(t, d), rdb, proxy)
		})
	}
}

func TestInjectedErrorKeepsItsPlaceAmongConfirmations(t *testing.T) {
	overBothProtocols(t, func(ctx context.Context, t *testing.T, direct, rdb redis.UniversalClient, proxy *faultproxy.Proxy) {
		proxy.Once(faultproxy.HasArg("denied"), faultproxy.Fail("NOPERM no"))
		proxy.Once(faultproxy.Named("subscribe"), faultproxy.DelayRequest(50*time.Millisecond))
		a, b := t.Name()+"a", t.Name()+"b"
		sub := rdb.Subscribe(ctx, a, b)
		defer sub.Close()
		check(t, errors.Join(sub.Unsubscribe(ctx), sub.Subscribe(ctx, a), sub.Ping(ctx, "p"), sub.Subscribe(ctx, "denied"), sub.Ping(ctx, "q")))

		var got []string
		receive := func() {
			event, err := sub.Receive(ctx)
			switch event := event.(type) {
			case *redis.Subscription:
				got = append(got, event.Kind)
			case *redis.Pong:
				got = append(got, event.Payload)
			case *redis.Message:
				got = append(got, event.Payload)
			default:
				got = append(got, fmt.Sprint(err))
			}
		}
		for range 8 {
			receive()
		}
		proxy.Once(faultproxy.Any(), faultproxy.DropMessage())
		check(t, errors.Join(direct.Publish(ctx, a, "dropped").Err(), direct.Publish(ctx, a, "kept").Err()))
		receive()

		want := []string{"subscribe", "subscribe", "unsubscribe", "unsubscribe", "subscribe", "p", "NOPERM no", "q", "kept"}
		if !slices.Equal(got, want) || proxy.Subscribers() != 1 {
			t.Fatalf("got %q with %d subscribers, want %q", got, proxy.Subscribers(), want)
		}
	})
}

func TestHeldRequestRunsAfterItsClientHasGone(t *testing.T) {
	overBothProtocols(t, func(ctx context.Context, t *testing.T, direct, rdb redis.UniversalClient, proxy *faultproxy.Proxy) {
		rule := proxy.Once(faultproxy.Named("incr"), faultproxy.HoldRequest())
		failed := make(chan error, 1)
		go func() { failed <- rdb.Incr(ctx, t.Name()).Err() }()
		check(t, rule.Wait(ctx))
		rdb.Close()
		if <-failed == nil {
			t.Fatal("a held request was answered")
		}
		eventually(t, "the proxy sees the client go", func() bool { return proxy.Conns() == 0 })
		check(t, direct.Set(ctx, t.Name(), 10, 0).Err())

		rule.Release()
		replies, err := rule.Replies(ctx)
		check(t, err)
		if !slices.Equal(replies, []faultproxy.Reply{":11\r\n"}) {
			t.Fatalf("got %q", replies)
		}
	})
}
