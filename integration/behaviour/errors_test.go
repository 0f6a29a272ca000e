package behaviour

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// unlockBound is how long Unlock and Close may take.
const unlockBound = 5 * time.Second

// explains checks that err names the lock, matches only cause, and mentions each of texts.
func (w *world) explains(err, cause error, texts ...string) *keyhold.Error {
	w.Helper()
	w.is(err, cause)
	for _, other := range []error{keyhold.ErrBusy, keyhold.ErrUnavailable, keyhold.ErrLost} {
		if !errors.Is(cause, other) && errors.Is(err, other) {
			w.Errorf("%v also matches %v", err, other)
		}
	}
	for _, text := range append(texts, w.name) {
		if !strings.Contains(err.Error(), text) {
			w.Errorf("%q does not mention %q", err, text)
		}
	}
	e, ok := errors.AsType[*keyhold.Error](err)
	if !ok || !strings.HasPrefix(e.Name, w.name) {
		w.Fatalf("%#v is no Error about the lock", err)
	}
	return e
}

func TestBusyNamesTheHolder(t *testing.T) {
	everywhere(t, all, func(w *world) {
		a, b := w.process(keyhold.WithLabel("till 7")), w.process()
		parts := partsOf(w.lock(a.mu))
		w.settled()
		holder := parts[len(parts)-1].Owner()
		for _, l := range []keyhold.Locker{b.rival, a.rival} {
			for _, wait := range []time.Duration{0, 50 * time.Millisecond} {
				e := w.explains(w.refused(w.ctx, l, keyhold.ErrBusy, keyhold.Wait(wait)), keyhold.ErrBusy, "till 7")
				if e.Op != "lock" || e.Holder != holder {
					w.Errorf("got %#v, want holder %q", e, holder)
				}
			}
		}
	})
}

func TestWaitEndedByTheContextMatchesItsError(t *testing.T) {
	everywhere(t, all, func(w *world) {
		w.lock(w.bystander.rival)
		mu := w.process().mu
		ctx, cancel := context.WithTimeout(w.ctx, 100*time.Millisecond)
		defer cancel()
		_, err := mu.Lock(ctx, keyhold.Wait(time.Hour))
		_ = w.explains(err, context.DeadlineExceeded)
	})
}

func TestOutageIsNeverBusy(t *testing.T) {
	everywhere(t, all, func(w *world) {
		w.lock(w.bystander.rival)
		p := w.process()
		// This one was busy when it began.
		ctx, cancel := context.WithCancel(w.ctx)
		waiter := p.await(ctx, p.mu)
		p.disconnect()
		for _, wait := range []time.Duration{0, 2 * poll} {
			_ = w.explains(w.refused(w.ctx, p.mu, keyhold.ErrUnavailable, keyhold.Wait(wait)), keyhold.ErrUnavailable)
		}
		cancel()
		if err := rig.Receive(w, "the cancelled Lock", waiter).Err; !errors.Is(err, context.Canceled) || errors.Is(err, keyhold.ErrBusy) {
			w.Errorf("got %v", err)
		}
		p.proxy.Heal()
	})
}

func TestLockRidesOutAnOutage(t *testing.T) {
	everywhere(t, all, func(w *world) {
		h, p := w.lock(w.bystander.rival), w.process()
		before := p.await(w.ctx, p.mu)
		p.disconnect()
		during := rig.Go(w.ctx, p.named(rig.Name()))
		w.unlock(h)
		time.Sleep(4 * time.Second) // the grant to the waiter lapses meanwhile
		rig.Pending(w, during)
		p.proxy.Heal()
		w.unlock(rig.Granted(w, during).Hold)
		w.outlasts(rig.Granted(w, before).Hold, 0)
	})
}

func TestLockGivesUpAfterAnOutageOfOneTTL(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process(shortTTL)
		p.disconnect()
		start := time.Now()
		o := rig.Receive(w, "Lock to give up", rig.Go(w.ctx, p.mu))
		_ = w.explains(o.Err, keyhold.ErrUnavailable)
		if took := o.At.Sub(start); took < ttl {
			w.Errorf("it gave up after %v", took)
		}
		p.proxy.Heal()
	})
}

func TestMisconfigurationFailsAtOnce(t *testing.T) {
	type mistake struct {
		make func(*world) *process
		says string
	}
	refusal := func(message string) func(*world) *process {
		return func(w *world) *process {
			p := w.process()
			p.proxy.On(faultproxy.Script(), faultproxy.Fail(message))
			return p
		}
	}
	variants(t, all, map[string]mistake{
		"never reached": {func(w *world) *process {
			p := w.coldProcess(func(*redis.UniversalOptions) {})
			p.proxy.Refuse()
			return p
		}, "never reached"},
		"wrong password": {func(w *world) *process {
			return w.coldProcess(func(o *redis.UniversalOptions) { o.Username, o.Password = "nobody", "wrong" })
		}, "password"},
		"command denied":  {refusal("NOPERM this user has no permissions to run the 'evalsha' command"), "NOPERM"},
		"command missing": {refusal("ERR unknown command 'evalsha'"), "EVAL"},
	}, func(w *world, m mistake) {
		// Riding it out would take the default TTL, which is longer than Receive waits.
		err := rig.Receive(w, "Lock to fail", rig.Go(w.ctx, m.make(w).mu)).Err
		_ = w.explains(err, keyhold.ErrUnavailable, m.says)
	})
}

func TestUnlockReturnsInTimeAndKeepsTrying(t *testing.T) {
	variants(t, all, map[string]func(*process){
		"calls hang":    func(p *process) { p.proxy.BlackHole() },
		"Redis is down": (*process).disconnect,
	}, func(w *world, fault func(*process)) {
		p := w.process()
		h := w.lock(p.mu)
		w.settled()
		fault(p)
		start := time.Now()
		_ = w.explains(h.Unlock(), keyhold.ErrUnavailable)
		w.within(unlockBound+slack, start, "Unlock")
		w.is(h.Err(), keyhold.ErrReleased)
		w.settled()
		p.proxy.Cut() // no attempt made so far arrives
		p.proxy.Heal()
		w.freed()
	})
}

func TestFailingReleaseStillStopsRenewal(t *testing.T) {
	everywhere(t, all, func(w *world) {
		logger, logs := recordLogs()
		p := w.process(shortTTL, logger)
		failing := p.on(faultproxy.CutBeforeRequest(), "release")
		// The work was done, so Do only logs the delay.
		w.is(p.mu.Do(w.ctx, func(context.Context) error { return nil }), nil)
		w.logged(logs, "release")
		w.covered(failing)
		w.freed()
	})
}
