package keyhold_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// helperKeys keeps every kind busy under a prefix, and returns the keys that Redis
// then has besides the locks themselves.
func helperKeys(t *testing.T, server *keyholdtest.Server, prefix string) []string {
	c, rival := server.Client(keyhold.WithPrefix(prefix)), server.Client(keyhold.WithPrefix(prefix))
	ctx, cancel := context.WithCancel(t.Context())
	var waiters errgroup.Group
	t.Cleanup(func() {
		cancel()
		wantError(t, waiters.Wait(), context.Canceled)
	})
	for kind, build := range kinds {
		mustLock(t, build(c, kind))
		waiters.Go(func() error {
			_, err := build(rival, kind).Lock(ctx)
			return err
		})
	}
	mustLock(t, rwlock.New(c, "read").Read())
	wantError(t, semaphore.New(c, "semaphore", 1).SetPermits(ctx, 1), nil)
	waiters.Go(func() error {
		return leader.New(c, "leader").Run(ctx, func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
	})
	var helpers []string
	rdb := server.Redis()
	eventually(t, "every role has a key", func() bool {
		helpers = slices.DeleteFunc(rdb.Keys(ctx, "*").Val(), func(key string) bool {
			name := strings.TrimPrefix(key, prefix)
			return kinds[name] != nil || name == "read" || name == "leader"
		})
		return !slices.ContainsFunc([]string{":queue:", ":rwqueue:", ":semqueue:", ":readers:", ":permits:", ":term:", ":fence", ":rwlock_timeout:"},
			func(role string) bool { return !strings.Contains(strings.Join(helpers, " "), role) })
	})
	return helpers
}

func TestTheKeyOfAnotherLocksHelperIsNoName(t *testing.T) {
	for _, prefix := range []string{"", "shop:", "{shop}:"} {
		server, ctx := keyholdtest.NewServer(t), t.Context()
		c := server.Client()
		for _, key := range helperKeys(t, server, prefix) {
			failures := map[string]error{}
			for kind, build := range kinds {
				_, failures[kind] = build(c, key).TryLock(ctx)
			}
			_, failures["ForceUnlock"] = semaphore.New(c, key, 1).ForceUnlock(ctx)
			failures["ResetPermits"] = semaphore.New(c, key, 1).ResetPermits(ctx)
			_, failures["latch"] = latch.New(c, key).TrySetCount(ctx, 1, time.Second)
			_, failures["limiter"] = ratelimit.New(c, key, ratelimit.Window(1, time.Second)).Allow(ctx)
			_, failures["leader"] = leader.New(c, key).Leader(ctx)
			// The prefix may end anywhere in the key.
			if head, tail, found := strings.Cut(key, "hold:"); found {
				_, failures["split"] = kinds["rlock"](server.Client(keyhold.WithPrefix(head)), "hold:"+tail).TryLock(ctx)
			}
			for use, err := range failures {
				if !errors.Is(err, keyhold.ErrInvalid) {
					t.Errorf("%s called %q: got error %v", use, key, err)
				}
			}
		}
	}
}

func TestANameMayMerelyResembleAHelperKey(t *testing.T) {
	c := keyholdtest.New(t)
	for _, name := range []string{"keyhold:queue:a", "keyhold:{1}:orders", "keyhold:{1}:fences", "a:rwlock_timeout:soon", "queue:a"} {
		wantError(t, mustLock(t, kinds["rlock"](c, name)).Unlock(), nil)
	}
}
