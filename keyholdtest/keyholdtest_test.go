package keyholdtest_test

import (
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/leaktest"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestLoseEndsTheHoldAndFreesTheLock(t *testing.T) {
	kh := keyholdtest.New(t)
	for name, l := range map[string]keyhold.Locker{
		"rlock":     rlock.New(kh, "a"),
		"fairlock":  fairlock.New(kh, "b"),
		"rwlock":    rwlock.New(kh, "c").Write(),
		"semaphore": semaphore.New(kh, "d", 1),
		"multilock": multilock.New(rlock.New(kh, "e"), rlock.New(kh, "f")),
		"redlock":   redlock.New([]*keyhold.Client{kh, keyholdtest.New(t)}, "g"),
	} {
		t.Run(name, func(t *testing.T) {
			h, err := l.Lock(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if _, err := l.TryLock(t.Context()); !errors.Is(err, keyhold.ErrBusy) {
				t.Fatalf("TryLock on a held lock: %v", err)
			}
			keyholdtest.Lose(t, h)
			if !errors.Is(h.Err(), keyhold.ErrLost) || h.Context().Err() == nil {
				t.Fatalf("after Lose: Err is %v, and the context's %v", h.Err(), h.Context().Err())
			}
			next, err := l.TryLock(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if err := h.Unlock(); !errors.Is(err, keyhold.ErrLost) {
				t.Fatalf("Unlock of the lost hold: %v", err)
			}
			if err := next.Unlock(); err != nil {
				t.Fatalf("Unlock of the next hold: %v", err)
			}
		})
	}
}

func TestTheClockAdvances(t *testing.T) {
	server := keyholdtest.NewServer(t)
	crashed := server.Client()
	began := time.Now()
	if _, err := rlock.New(crashed, "job").Lock(t.Context(), keyhold.Lease(time.Second)); err != nil {
		t.Fatal(err)
	}
	_ = crashed.Close() // leaves the lock to its lease
	if _, err := rlock.New(server.Client(), "job").Lock(t.Context(), keyhold.Wait(20*time.Second)); err != nil {
		t.Fatal(err)
	}
	if waited := time.Since(began); waited < 990*time.Millisecond {
		t.Fatalf("a lease of 1s ran out after %v", waited)
	}
}

func TestClientsDoNotShareAServer(t *testing.T) {
	for range 2 {
		if _, err := rlock.New(keyholdtest.New(t), "job").TryLock(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}
