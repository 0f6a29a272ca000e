package behaviour

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rlock"
)

// A recorder keeps the events of a process.
type recorder struct {
	mu     sync.Mutex // guards events
	events []keyhold.Event
}

func (r *recorder) option() keyhold.ClientOption {
	return keyhold.WithObserver(func(e keyhold.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	})
}

func (r *recorder) of(types ...keyhold.EventType) []keyhold.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e keyhold.Event) bool { return !slices.Contains(types, e.Type) })
}

func (w *world) observed(r *recorder, what keyhold.EventType) keyhold.Event {
	w.Helper()
	w.until("the observer hears "+string(what), func() bool { return len(r.of(what)) > 0 })
	return r.of(what)[0]
}

func recordLogs() (keyhold.ClientOption, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	return keyhold.WithLogger(zap.New(core)), logs
}

// logged waits for a message about the lock that contains text.
func (w *world) logged(logs *observer.ObservedLogs, text string) {
	w.Helper()
	w.until("the log says "+text, func() bool { return logs.FilterMessageSnippet(text).Len() > 0 })
	entry := logs.FilterMessageSnippet(text).All()[0]
	if name, _ := entry.ContextMap()["name"].(string); !strings.HasPrefix(name, w.name) {
		w.Errorf("%q names the lock %q", entry.Message, name)
	}
}

func TestObserverHearsEachCallAndEachEndOnce(t *testing.T) {
	everywhere(t, all, func(w *world) {
		var r recorder
		p, ctx := w.process(shortTTL, r.option()), context.WithValue(w.ctx, valueKey{}, "kept")
		rival := w.lock(w.bystander.rival)
		_ = w.refused(ctx, p.mu, keyhold.ErrBusy, keyhold.Wait(50*time.Millisecond))
		w.unlock(rival)
		released := rig.Lock(ctx, w, p.mu)
		w.observed(&r, keyhold.EventRenewed)
		w.unlock(released)
		w.freed()
		lost := rig.Lock(ctx, w, p.mu)
		w.wipe()
		w.observed(&r, keyhold.EventLost)
		w.is(lost.Unlock(), keyhold.ErrLost)

		want := []keyhold.Event{
			{Type: keyhold.EventWaiting}, {Type: keyhold.EventRefused, Err: keyhold.ErrBusy, Duration: 50 * time.Millisecond},
			{Type: keyhold.EventWaiting}, {Type: keyhold.EventAcquired, Hold: released}, {Type: keyhold.EventReleased, Hold: released, Duration: 1},
			{Type: keyhold.EventWaiting}, {Type: keyhold.EventAcquired, Hold: lost}, {Type: keyhold.EventLost, Hold: lost, Err: keyhold.ErrLost, Duration: 1},
		}
		got := r.of(keyhold.EventWaiting, keyhold.EventRefused, keyhold.EventAcquired, keyhold.EventReleased, keyhold.EventLost)
		if !slices.EqualFunc(got, want, func(got, want keyhold.Event) bool {
			return got.Type == want.Type && got.Hold == want.Hold && errors.Is(got.Err, want.Err) && got.Duration >= want.Duration &&
				got.Kind == w.pkg && strings.HasPrefix(got.Name, w.name) && got.Context.Value(valueKey{}) == "kept"
		}) {
			w.Errorf("got events %+v", got)
		}
	})
}

func TestObserverMayCallBackIntoTheClient(t *testing.T) {
	everywhere(t, all, func(w *world) {
		var r recorder
		var p *process
		p = w.process(shortTTL, keyhold.WithObserver(func(e keyhold.Event) {
			// Between them these take every mutex of the hold and of the client.
			_, _ = e.Hold.Context(), e.Hold.Done()
			if strings.HasPrefix(e.Name, w.name) {
				_ = rlock.New(p.clients[0], rig.Name()).Do(w.ctx, func(context.Context) error { return nil })
			}
		}), r.option())
		h := rig.Granted(w, rig.Go(w.ctx, p.mu)).Hold
		w.observed(&r, keyhold.EventRenewed)
		w.wipe()
		w.observed(&r, keyhold.EventLost)
		w.is(h.Unlock(), keyhold.ErrLost)
	})
}

func TestLogIsQuietUntilALockIsLost(t *testing.T) {
	everywhere(t, all, func(w *world) {
		logger, logs := recordLogs()
		p := w.process(logger)
		rival := w.lock(w.bystander.rival)
		_ = w.refused(w.ctx, p.mu, keyhold.ErrBusy)
		waiter := p.await(w.ctx, p.mu)
		w.unlock(rival)
		w.unlock(rig.Granted(w, waiter).Hold)
		if logs.Len() > 0 {
			w.Errorf("logged %v", logs.All())
		}

		w.freed()
		h := w.lock(p.mu)
		w.wipe()
		w.is(h.Unlock(), keyhold.ErrLost)
		w.logged(logs, "lost")
	})
}

func TestLogHintsAtWaitingOnOneself(t *testing.T) {
	everywhere(t, all, func(w *world) {
		logger, logs := recordLogs()
		p := w.process(shortTTL, logger)
		h := w.lock(p.mu)
		waiter := rig.Go(w.ctx, p.rival)
		w.logged(logs, "hold's context")
		w.unlock(h)
		rig.Granted(w, waiter)
	})
}

func TestLogHintsAtAForgottenUnlock(t *testing.T) {
	everywhere(t, all, func(w *world) {
		logger, logs := recordLogs()
		ctx, cancel := context.WithCancel(w.ctx)
		h := rig.Lock(ctx, w, w.process(shortTTL, logger).mu)
		cancel()
		cancelled := time.Now()
		w.logged(logs, "Unlock missing")
		if after := time.Since(cancelled); after < ttl {
			w.Errorf("the hint came after %v, while the work may still be unwinding", after)
		}
		w.unlock(h)
	})
}
