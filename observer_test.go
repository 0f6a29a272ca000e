package keyhold_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
)

func mustLock(t *testing.T, l keyhold.Locker, opts ...keyhold.Option) *keyhold.Hold {
	t.Helper()
	h, err := l.Lock(t.Context(), append([]keyhold.Option{keyhold.Wait(5 * time.Second)}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func TestAnObserversPanicIsLoggedAndChangesNothing(t *testing.T) {
	for _, at := range []keyhold.EventType{
		keyhold.EventWaiting, keyhold.EventAcquired, keyhold.EventRefused, keyhold.EventRenewed, keyhold.EventReleased, keyhold.EventLost,
	} {
		t.Run(string(at), func(t *testing.T) {
			t.Parallel()
			core, logs := observer.New(zap.ErrorLevel)
			renewed := make(chan struct{}, 100)
			c := keyholdtest.New(t, keyhold.WithTTL(1500*time.Millisecond), keyhold.WithLogger(zap.New(core)),
				keyhold.WithObserver(func(e keyhold.Event) {
					if e.Type == at {
						panic("the observer's own fault")
					}
				}),
				keyhold.WithObserver(func(e keyhold.Event) {
					if e.Type == keyhold.EventRenewed {
						renewed <- struct{}{}
					}
				}))
			mu := rlock.New(c, "order")
			wantError(t, mu.Do(t.Context(), func(ctx context.Context) error {
				_, err := mu.TryLock(t.Context())
				wantError(t, err, keyhold.ErrBusy)
				select {
				case <-renewed:
				case <-ctx.Done():
				}
				return ctx.Err()
			}), nil)
			keyholdtest.Lose(t, mustLock(t, mu))
			eventually(t, "the panic is logged", func() bool { return logs.FilterMessageSnippet("observer panicked").Len() > 0 })
		})
	}
}

func TestAnObserverThatEndsItsGoroutineLeavesNothingHeld(t *testing.T) {
	for name, take := range map[string]func(*rwlock.Mutex){
		"Lock":       func(rw *rwlock.Mutex) { _, _ = rw.Read().Lock(t.Context()) },
		"multi-lock": func(rw *rwlock.Mutex) { _, _ = multilock.New(rw.Read()).Lock(t.Context()) },
		"Downgrade": func(rw *rwlock.Mutex) {
			write, _ := rw.Write().Lock(t.Context())
			_, _ = rw.Downgrade(write)
		},
	} {
		t.Run(name, func(t *testing.T) {
			exits := 0
			server := keyholdtest.NewServer(t)
			c := server.Client(keyhold.WithObserver(func(e keyhold.Event) {
				if e.Type == keyhold.EventAcquired && !isWrite(e.Hold) {
					exits++
					runtime.Goexit()
				}
			}))
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				take(rwlock.New(c, "order"))
			}()
			if <-ended; exits != 1 {
				t.Fatalf("the observer ended its goroutine %d times", exits)
			}
			wantError(t, mustLock(t, rwlock.New(server.Client(), "order").Write()).Unlock(), nil)
		})
	}
}

func isWrite(h *keyhold.Hold) bool { return strings.HasSuffix(h.Owner(), ":write") }
