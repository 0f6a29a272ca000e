package transport

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/errs"
)

const clusterNodes = "aa 10.0.0.1:1@10001, myself,master - 0 0 1 connected 0-9 [5->-bb]\n" +
	"bb 2001:db8::2:2@10002, master - 0 0 2 connected 10 12-20\n" +
	"cc 10.0.0.3:2@10002 master - 0 0 3 connected 11 21-16383\n"

func TestARedirectionIsFollowedInEveryForm(t *testing.T) {
	for reply, want := range map[string]string{
		"MOVED 5 10.0.0.2:2":        "10.0.0.2:2",
		"MOVED 5 2001:db8::2:2":     "[2001:db8::2]:2",
		"ASK 5 ::1:2":               "[::1]:2",
		"ASK 5 ::ffff:10.0.0.2:2":   "[::ffff:10.0.0.2]:2",
		"ASK 5 [2001:db8::2]:2":     "[2001:db8::2]:2",
		"ASK 5 redis-2.example:2":   "redis-2.example:2",
		"ASK 5 :2":                  "first:2",
		"MOVED 5 redis-2.example:0": "redis-2.example:1",
		"ASK 5 ?:2":                 "[2001:db8::2]:2",
		"MOVED 20 ?:2":              "[2001:db8::2]:2",
		"MOVED 11 ?:2":              "10.0.0.3:2",
	} {
		t.Run(reply, func(t *testing.T) {
			c, tr := newFakeCluster(t)
			tr.nodeOf(newFake(t, want, c.first.info).Client) // any other node cannot be dialled
			c.first.next("evalsha", replyError(reply))
			c.first.next("cluster", clusterNodes)
			succeeds(t, send(tr))
		})
	}
}

func TestANodeWithoutAnAddressIsNotGuessed(t *testing.T) {
	c, tr := newFakeCluster(t)
	c.first.next("evalsha", replyError("ASK 5 ?:2"))
	c.first.next("cluster", replyError("NOPERM this user has no permissions to run the 'cluster|nodes' command"))
	if r := send(tr); r.Err == nil || errs.IsPermanent(r.Err) || !strings.Contains(r.Err.Error(), "cluster-announce-hostname") {
		t.Errorf("got %+v, want a passing failure with its cure", r)
	}
}

// A gate is a hook that holds every command until it is closed.
type gate chan struct{}

func (gate) DialHook(next redis.DialHook) redis.DialHook { return next }

func (g gate) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { <-g; return next(ctx, cmd) }
}

func (g gate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { <-g; return next(ctx, cmds) }
}

func TestARedirectionToAFrozenNodeDelaysNoOtherCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, tr := newFakeCluster(t)
		thaw, frozen := make(gate), redis.NewClient(&redis.Options{Addr: "frozen:1", MaintNotificationsConfig: noNotifications()})
		defer frozen.Close()
		defer close(thaw)
		frozen.AddHook(thaw)
		frozen.AddHook(c.second)
		tr.nodeOf(frozen)
		c.first.next("evalsha", replyError("MOVED 1 frozen:1"))
		moved, movedResult := newCall("a")
		other, otherResult := newCall("b")
		began := time.Now()
		tr.route([]*Call{moved, other})
		if succeeds(t, <-otherResult); time.Since(began) > 0 {
			t.Errorf("the other call took %v", time.Since(began))
		}
		if r := <-movedResult; !errors.Is(r.Err, errs.ErrTimeout) || !r.Unanswered || time.Since(began) != tr.timeout() {
			t.Errorf("after %v, the redirected call got %+v", time.Since(began), r)
		}
	})
}

// A brokenCluster has no primary for one key.
type brokenCluster struct {
	*fakeCluster
	err   error
	asked int
}

func (c *brokenCluster) MasterForKey(ctx context.Context, key string) (*redis.Client, error) {
	if c.asked++; key == "down" {
		return nil, c.err
	}
	return c.fakeCluster.MasterForKey(ctx, key)
}

func TestAKeyWithoutAPrimaryFailsAlone(t *testing.T) {
	healthy, _ := newFakeCluster(t)
	c := &brokenCluster{fakeCluster: healthy, err: errors.New("redis: cluster topology contains a node that is not online: slot 1 master a:1 is fail")}
	tr := newTransport(t, c, 0)
	down, downResult := newCall("down")
	up, upResult := newCall("up")
	tr.route([]*Call{down, up})
	succeeds(t, <-upResult)
	if r := <-downResult; !errors.Is(r.Err, c.err) || !r.Unsent || errs.IsPermanent(r.Err) {
		t.Errorf("got %+v, want a passing failure", r)
	}
}

func TestSlotsThatCannotBeLoadedAreAskedForOncePerGroup(t *testing.T) {
	healthy, _ := newFakeCluster(t)
	c := &brokenCluster{fakeCluster: healthy, err: errors.New("i/o timeout")}
	a, aResult := newCall("down")
	b, bResult := newCall("down")
	newTransport(t, c, 0).route([]*Call{a, b})
	if a, b := <-aResult, <-bResult; !a.Unsent || !b.Unsent || c.asked != 1 {
		t.Errorf("got %+v and %+v after %d questions", a, b, c.asked)
	}
}
