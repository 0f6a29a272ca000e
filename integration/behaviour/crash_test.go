//go:build unix

package behaviour

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
)

// childTTL leaves room for the load of many processes starting at once.
const childTTL = 3 * time.Second

func (w *world) reported(r report, want ...error) {
	w.Helper()
	if !slices.EqualFunc(r.Errors, want, func(got string, want error) bool { return strings.Contains(got, fmt.Sprint(want)) }) {
		w.Fatalf("the child reports %q, want %q", r.Errors, want)
	}
}

func TestKilledHolderFreesItsShareWithinTheLease(t *testing.T) {
	asChild(t, func(w *world, connect func(...keyhold.ClientOption) *process) {
		h := w.lock(connect(keyhold.WithTTL(childTTL)).mu)
		tell(h, time.Now(), h.Err())
	})
	alone(t, all, func(w *world, _ func()) {
		var survivor *keyhold.Hold
		if w.neighbour != nil {
			survivor = w.lock(w.neighbour(w.bystander.clients[0], w.name))
		}
		p := w.process()
		c, held := w.spawn()
		w.reported(held, nil)
		waiter := p.await(w.ctx, p.rival)
		rig.Pending(w, waiter)
		c.kill()
		killed := time.Now()
		if w.shared {
			// The dead reader's share runs out although the key has 30 seconds left.
			w.until("the dead reader is gone", func() bool { return len(w.state().Holders) == 1 })
			rig.Pending(w, waiter)
			w.unlock(survivor)
		}
		w.rose(held.Fences, rig.Granted(w, waiter).Hold)
		w.within(childTTL+slack, killed, "freeing a dead process's lock")
		if survivor != nil && !w.shared {
			if holders := w.state().Holders; len(holders) != 2 {
				w.Errorf("Inspect shows %+v", holders)
			}
			_ = w.refused(w.ctx, w.neighbour(p.clients[0], w.name), keyhold.ErrBusy)
			w.unlock(survivor)
		}
	})
}

func TestStoppedHolderKnowsAtOnceAndHarmsNobody(t *testing.T) {
	asChild(t, func(w *world, connect func(...keyhold.ClientOption) *process) {
		h := w.lock(connect(keyhold.WithTTL(childTTL)).mu)
		tell(h, time.Now(), h.Err())
		var lastValid time.Time
		for now := time.Now(); h.Err() == nil; now = time.Now() {
			lastValid = now
			time.Sleep(10 * time.Millisecond) // due long before any timer of the hold's
		}
		tell(h, lastValid, h.Err(), context.Cause(h.Context()), h.Unlock())
	})
	alone(t, all, func(w *world, _ func()) {
		c, held := w.spawn()
		w.reported(held, nil)
		c.signal(syscall.SIGSTOP)
		next := w.lock(w.bystander.rival)
		taken := time.Now()
		w.rose(held.Fences, next) // so a store that checks fences refuses the child
		c.signal(syscall.SIGCONT)

		woken := c.report()
		w.reported(woken, keyhold.ErrLost, keyhold.ErrLost, keyhold.ErrLost)
		if !woken.At.Before(taken) {
			w.Errorf("the child still took its hold for valid %v after the next grant", woken.At.Sub(taken))
		}
		w.taken()
		w.unlock(next)
	})
}

func TestDeadWaitersCostFiveSecondsInAll(t *testing.T) {
	const clients, each, bound = 5, 10, 5 * time.Second
	asChild(t, func(w *world, connect func(...keyhold.ClientOption) *process) {
		for range clients {
			p := connect()
			for i := range each {
				rig.Go(w.ctx, []keyhold.Locker{p.mu, p.rival}[i%2])
			}
		}
		tell(nil, time.Now())
	})
	alone(t, queueing, func(w *world, _ func()) {
		h, p := w.lock(w.bystander.rival), w.process()
		c, _ := w.spawn()
		places := clients
		if w.fifo {
			places *= each
		}
		w.queued(places)
		waiter := p.await(w.ctx, p.rival)
		c.kill()
		w.unlock(h)
		freed := time.Now()
		next := rig.Granted(w, waiter).Hold
		w.within(bound, freed, "getting past the dead waiters")
		w.unlock(next)
	})
}

// The child's clock is that of a synctest bubble, which can be set to any time.
// It then stands still, since a goroutine in the bubble waits for input.
func TestNoClientsClockDecidesForAnother(t *testing.T) {
	skews := map[string]time.Duration{"ahead": time.Hour, "behind": -time.Hour}
	asChild(t, func(w *world, connect func(...keyhold.ClientOption) *process) {
		skewed := time.Now().Add(skews[w.name[strings.LastIndexByte(w.name, ':')+1:]])
		synctest.Test(w.T, func(*testing.T) {
			time.Sleep(time.Until(skewed))
			go func() { _, _ = os.Stdin.Read(make([]byte, 1)) }()
			p, ctx := connect(), context.Background()
			_, busy := p.rival.TryLock(ctx)
			h, err := p.named(w.name + ":own").TryLock(ctx)
			tell(h, time.Now(), busy, err)
			select {}
		})
	})
	for name, skew := range skews {
		t.Run(name, func(t *testing.T) {
			alone(t, all, func(w *world, _ func()) {
				w.name += ":" + name
				a, b := w.process(), w.process()
				h, before := w.lock(a.mu), w.grant(a.named(w.name+":own"), nil)
				w.settled()
				waiter := b.await(w.ctx, b.rival)
				_, held := w.spawn()
				w.reported(held, keyhold.ErrBusy, nil)
				if off := time.Until(held.At) - skew; off.Abs() > time.Minute {
					w.Fatalf("the child's clock reads %v", held.At)
				}

				rig.Pending(w, waiter)
				w.unlock(h)
				rig.Granted(w, waiter)

				w.name += ":own"
				_ = w.refused(w.ctx, b.rivalOf(w.name), keyhold.ErrBusy)
				if left := w.left(); left <= 0 || left > 30*time.Second {
					w.Errorf("the child's lease has %v left", left)
				}
				if fence := held.Fences[0]; fence <= before[0] || fence > time.Now().Add(time.Minute).UnixMicro() {
					w.Errorf("the child's fence %d follows %d", fence, before[0])
				}
			})
		})
	}
}
