package keyhold_test

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

var kinds = map[string]func(c *keyhold.Client, name string) keyhold.Locker{
	"rlock":     func(c *keyhold.Client, name string) keyhold.Locker { return rlock.New(c, name) },
	"fairlock":  func(c *keyhold.Client, name string) keyhold.Locker { return fairlock.New(c, name) },
	"rwlock":    func(c *keyhold.Client, name string) keyhold.Locker { return rwlock.New(c, name).Write() },
	"semaphore": func(c *keyhold.Client, name string) keyhold.Locker { return semaphore.New(c, name, 1) },
	"multilock": func(c *keyhold.Client, name string) keyhold.Locker { return multilock.New(rlock.New(c, name)) },
	"redlock":   func(c *keyhold.Client, name string) keyhold.Locker { return redlock.New([]*keyhold.Client{c}, name) },
}

func TestNothingKeepsAClosedClientInMemory(t *testing.T) {
	hour := keyhold.Lease(time.Hour)
	for use, before := range map[string]func(*testing.T, keyhold.Locker){
		"unlocked":   func(t *testing.T, l keyhold.Locker) { wantError(t, mustLock(t, l, hour).Unlock(), nil) },
		"still held": func(t *testing.T, l keyhold.Locker) { mustLock(t, l, hour) },
		"lost": func(t *testing.T, l keyhold.Locker) {
			keyholdtest.Lose(t, mustLock(t, l, keyhold.Lease(1000*time.Hour)))
		},
		"waited for and re-entered": func(t *testing.T, l keyhold.Locker) {
			h := mustLock(t, l, hour)
			_, err := l.Lock(t.Context(), keyhold.Wait(20*time.Millisecond))
			wantError(t, err, keyhold.ErrBusy)
			_, _ = l.TryLock(h.Context(), hour) // a semaphore is busy
		},
	} {
		for kind, build := range kinds {
			t.Run(kind+"/"+use, func(t *testing.T) {
				c, err := keyhold.New(keyholdtest.NewServer(t).Redis(), keyhold.WithReplicaAcks(0))
				wantError(t, err, nil)
				engine := weak.Make(bridge.Root.Engine(c))
				before(t, build(c, "job"))
				wantError(t, c.Close(), nil)
				eventually(t, "the client is collected", func() bool {
					runtime.GC()
					return engine.Value() == nil
				})
			})
		}
	}
}

func TestCloseEndsAWaitOfEveryKind(t *testing.T) {
	for kind, build := range kinds {
		t.Run(kind, func(t *testing.T) {
			server := keyholdtest.NewServer(t)
			mustLock(t, build(server.Client(), "job"))
			c := server.Client()
			defer time.AfterFunc(20*time.Millisecond, func() { _ = c.Close() }).Stop()
			wantError(t, build(c, "job").Do(t.Context(), func(context.Context) error { return nil }), keyhold.ErrClosed)
		})
	}
}
