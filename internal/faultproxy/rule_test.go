package faultproxy_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func bothProtocols(t *testing.T, body func(rig)) {
	t.Run("RESP2", func(t *testing.T) { body(newRig(t, faultproxy.Start, 2)) })
	t.Run("RESP3", func(t *testing.T) { body(newRig(t, faultproxy.Start, 3)) })
}

func (r rig) incrInBackground() <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.rdb.Incr(r.ctx, "n").Err() }()
	return done
}

func (r rig) wantReplies(rule *faultproxy.Rule, want ...faultproxy.Reply) {
	r.Helper()
	got, err := rule.Replies(r.ctx)
	if err != nil || !slices.Equal(got, want) {
		r.Fatalf("the replies are %q, %v; want %q", got, err, want)
	}
}

func wantNothing[T any](r rig, from <-chan T) {
	r.Helper()
	select {
	case got := <-from:
		r.Fatalf("%v got through", got)
	case <-time.After(50 * time.Millisecond):
	}
}

func TestCutBeforeReplyOutlastsNoScript(t *testing.T) {
	bothProtocols(t, func(r rig) {
		script := redis.NewScript(`return redis.call('incr', KEYS[1])`)
		rule := r.proxy.Once(faultproxy.Script("n"), faultproxy.CutBeforeReply())
		sent := r.proxy.Count(faultproxy.Script())
		if script.Run(r.ctx, r.rdb, []string{"n"}).Err() == nil {
			r.Fatal("the reply got through")
		}
		r.wantStored("n", "1")
		if sent.Fired() != 2 || rule.Commands()[0].Name != "eval" {
			r.Fatalf("sent %v, and cut %v", sent.Commands(), rule.Commands())
		}
		r.check(script.Run(r.ctx, r.rdb, []string{"n"}).Err())
		r.wantReplies(rule, ":1\r\n")
	})
}

func TestCutBeforeRequestRunsNothing(t *testing.T) {
	r := newRig(t, faultproxy.Start, 3)
	rule := r.proxy.Once(faultproxy.Named("INCR"), faultproxy.CutBeforeRequest())
	if <-r.incrInBackground() == nil {
		t.Fatal("INCR succeeded")
	}
	r.wantReplies(rule, "")
	r.wantStored("n", "")
}

func TestHoldReply(t *testing.T) {
	bothProtocols(t, func(r rig) {
		rule := r.proxy.Once(faultproxy.Named("incr"), faultproxy.HoldReply())
		done := r.incrInBackground()
		r.check(rule.Wait(r.ctx))
		r.wantStored("n", "1")
		wantNothing(r, done)
		rule.Release()
		r.check(<-done)
	})
}

func TestHeldRequestSurvivesACut(t *testing.T) {
	bothProtocols(t, func(r rig) {
		rule := r.proxy.Once(faultproxy.Named("incr"), faultproxy.HoldRequest())
		done := r.incrInBackground()
		r.check(rule.Wait(r.ctx))
		r.proxy.Cut()
		if <-done == nil {
			r.Fatal("a held request was answered")
		}
		r.check(r.rdb.Set(r.ctx, "n", 10, 0).Err())
		rule.Release()
		r.wantReplies(rule, ":11\r\n")
	})
}

func TestDuplicatesRunAsTheSameUserInTheSameDatabase(t *testing.T) {
	bothProtocols(t, func(r rig) {
		r.server.RequireUserAuth("u", "p")
		rdb := redis.NewClient(&redis.Options{Addr: r.proxy.Addr(), Protocol: r.rdb.Options().Protocol, Username: "u", Password: "p", DB: 3})
		defer rdb.Close()
		r.server.Select(3)

		now := r.proxy.Once(faultproxy.Named("incr"), faultproxy.Duplicate())
		later := r.proxy.Once(faultproxy.Named("incr"), faultproxy.DuplicateLater())
		for _, want := range []int64{1, 3, 4} {
			if got, err := rdb.Incr(r.ctx, "n").Result(); got != want {
				r.Fatalf("got %d, %v; want %d", got, err, want)
			}
		}
		rdb.Close()
		later.Release()
		r.wantReplies(now, ":2\r\n")
		r.wantReplies(later, ":5\r\n")
	})
}

func TestInjectedErrorsKeepPipelineOrder(t *testing.T) {
	bothProtocols(t, func(r rig) {
		r.proxy.Next(3, faultproxy.HasArg("bad"), faultproxy.Fail("BUSY two\r\nlines"))
		r.proxy.Once(faultproxy.HasArg("n"), faultproxy.DelayRequest(20*time.Millisecond))
		pipe := r.rdb.Pipeline()
		for _, key := range []string{"bad", "n", "bad", "bad", "n", "bad"} {
			pipe.Incr(r.ctx, key)
		}
		cmds, _ := pipe.Exec(r.ctx)
		var got []string
		for _, cmd := range cmds {
			got = append(got, cmd.String())
		}
		const busy = "incr bad: BUSY two  lines"
		if want := []string{busy, "incr n: 1", busy, busy, "incr n: 2", "incr bad: 1"}; !slices.Equal(got, want) {
			r.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestDelayedRequestAndReplyAddUp(t *testing.T) {
	r := newRig(t, faultproxy.Start, 3)
	const delay = 40 * time.Millisecond
	r.proxy.On(faultproxy.Named("incr"), faultproxy.DelayRequest(delay))
	r.proxy.On(faultproxy.Named("incr"), faultproxy.DelayReply(delay))
	start := time.Now()
	r.check(<-r.incrInBackground())
	if took := time.Since(start); took < 2*delay {
		t.Fatalf("it took %v", took)
	}
}

func TestRemovedRuleNeverFires(t *testing.T) {
	r := newRig(t, faultproxy.Start, 3)
	rule := r.proxy.On(faultproxy.Any(), faultproxy.Fail("ERR no"))
	rule.Remove()
	r.check(<-r.incrInBackground())
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := rule.Wait(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("Wait: %v", err)
	}
}

func TestBlackHoleConnSparesOtherConnections(t *testing.T) {
	r := newRig(t, faultproxy.Start, 3)
	rule := r.proxy.Once(faultproxy.Named("incr"), faultproxy.BlackHoleConn())
	done := r.incrInBackground()
	r.check(rule.Wait(r.ctx))
	r.check(r.rdb.Set(r.ctx, "n", 10, 0).Err())
	wantNothing(r, done)
	r.proxy.Heal()
	r.check(<-done)
	r.wantStored("n", "11")
}

func TestSubscriberFaults(t *testing.T) {
	bothProtocols(t, func(r rig) {
		sub := r.rdb.Subscribe(r.ctx, "c")
		defer sub.Close()
		_, err := sub.Receive(r.ctx)
		r.check(err)
		messages := sub.Channel()
		publish := func(payload string) { r.check(r.rdb.Publish(r.ctx, "c", payload).Err()) }
		want := func(payload string) {
			r.Helper()
			select {
			case got := <-messages:
				if got.Payload != payload {
					r.Fatalf("got %q, want %q", got.Payload, payload)
				}
			case <-r.ctx.Done():
				r.Fatalf("%q never came", payload)
			}
		}

		r.proxy.On(faultproxy.HasArg("dropped"), faultproxy.DropMessage())
		held := r.proxy.Once(faultproxy.Any(), faultproxy.HoldMessage())
		publish("dropped")
		publish("held")
		r.check(held.Wait(r.ctx))
		wantNothing(r, messages)
		held.Release()
		want("held")

		if n := r.proxy.BlackHoleSubscribers(); n != 1 || r.proxy.Conns() != 2 {
			r.Fatalf("%d subscribers among %d connections", n, r.proxy.Conns())
		}
		publish("late")
		wantNothing(r, messages)
		r.proxy.Heal()
		want("late")

		again := r.proxy.Count(faultproxy.Subscribe())
		r.proxy.CutSubscribers()
		r.check(again.Wait(r.ctx))
		r.eventually("it has resubscribed", func() bool { return r.proxy.Subscribers() == 1 })
		r.check(sub.Unsubscribe(r.ctx, "c"))
		r.eventually("it has unsubscribed", func() bool { return r.proxy.Subscribers() == 0 })
	})
}

func TestScriptSearchesOnlyKeysAndArguments(t *testing.T) {
	call := faultproxy.Command{Name: "eval", Args: []string{"return 'source'", "1", "lock:a", "release"}}
	if !faultproxy.Script("k:a", "release")(call) || faultproxy.Script("source")(call) || faultproxy.Script("k:a", "renew")(call) {
		t.Error("Script matches the wrong arguments")
	}
	if faultproxy.Script()(faultproxy.Command{Name: "get"}) || !faultproxy.Script()(faultproxy.Command{Name: "evalsha"}) {
		t.Error("Script matches the wrong commands")
	}
}
