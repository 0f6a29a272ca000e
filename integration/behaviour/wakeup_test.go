package behaviour

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// wakesByMessage checks that p gets a released lock before its next poll is due.
func (w *world) wakesByMessage(p *process) {
	w.Helper()
	pulse := rig.NewPulse(p.proxy, w.name)
	rig.AtBest(w, "the time from the last poll to the grant", poll*9/10, func() time.Duration {
		h := w.lock(w.bystander.rival)
		waiter := p.await(w.ctx, p.mu)
		polled := pulse.Lull(w)
		w.unlock(h)
		woken := rig.Granted(w, waiter)
		w.unlock(woken.Hold)
		return woken.At.Sub(polled)
	})
}

// wakesByPoll checks that free lets waiter in within one poll.
func (w *world) wakesByPoll(waiter <-chan rig.Outcome, free func()) {
	w.Helper()
	free()
	freed := time.Now()
	h := rig.Granted(w, waiter).Hold
	w.within(poll+slack, freed, "waking up")
	w.unlock(h)
}

func TestWaiterIsWokenByAMessage(t *testing.T) {
	everywhere(t, subscribing, func(w *world) { w.wakesByMessage(w.process()) })
}

func TestWaiterPollsWhenMessagesFail(t *testing.T) {
	type trouble struct {
		match  faultproxy.Matcher
		action faultproxy.Action
	}
	variants(t, subscribing, map[string]trouble{
		"subscribed too late": {faultproxy.Subscribe(), faultproxy.HoldRequest()},
		"channel denied":      {faultproxy.Subscribe(), faultproxy.Fail("NOPERM this user has no permissions to access one of the channels")},
		"no such command":     {faultproxy.Subscribe(), faultproxy.Fail("ERR unknown command 'subscribe'")},
		"messages dropped":    {faultproxy.Any(), faultproxy.DropMessage()},
	}, func(w *world, fault trouble) {
		h, p := w.lock(w.bystander.rival), w.process()
		rule, subscribed := p.proxy.On(fault.match, fault.action), p.proxy.Count(faultproxy.Subscribe())
		waiter := p.await(w.ctx, p.mu)
		rig.Fired(w, subscribed, 1)
		rig.Pending(w, waiter)
		w.wakesByPoll(waiter, func() { w.unlock(h) })
		rule.Release()
	})
}

func TestReleaseThatOvertakesTheReplyToTheWaiter(t *testing.T) {
	everywhere(t, all, func(w *world) {
		h, p := w.lock(w.bystander.rival), w.process()
		w.settled()
		verb := "try"
		if w.queues {
			verb = "join"
		}
		slow := p.once(faultproxy.HoldReply(), verb)
		waiter := rig.Go(w.ctx, p.mu)
		rig.Fired(w, slow, len(w.nodes))
		w.unlock(h)
		w.wakesByPoll(waiter, slow.Release)
	})
}

func TestDeafOrCutSubscriptionIsRebuilt(t *testing.T) {
	everywhere(t, subscribing, func(w *world) {
		p, other := w.process(), rig.Name()
		// This waiter keeps the subscription in use throughout.
		w.lock(w.bystander.rivalOf(other))
		rig.Go(w.ctx, p.named(other))
		h := w.lock(w.bystander.rival)
		waiter := p.await(w.ctx, p.mu)
		w.until("it has subscribed", func() bool { return p.proxy.Subscribers() == len(w.nodes) })
		again := p.proxy.Count(faultproxy.Subscribe())
		p.proxy.BlackHoleSubscribers()
		w.wakesByPoll(waiter, func() { w.unlock(h) })
		rig.Fired(w, again, len(w.nodes))
		w.wakesByMessage(p)

		p.proxy.CutSubscribers()
		w.wakesByMessage(p)
	})
}

func TestWaitersOnManyNamesOutliveTheirSubscriber(t *testing.T) {
	heavy(t, subscribing, func(w *world) {
		p := w.process()
		holds, waiters := make([]*keyhold.Hold, 20), make([]<-chan rig.Outcome, 20)
		for i := range holds {
			name := fmt.Sprint(w.name, ":", i)
			holds[i] = w.lock(w.bystander.rivalOf(name))
			waiters[i] = rig.Go(w.ctx, p.named(name))
		}
		w.until("it has subscribed", func() bool { return p.proxy.Subscribers() == len(w.nodes) })
		p.proxy.CutSubscribers()
		for i, h := range holds {
			w.wakesByPoll(waiters[i], func() { w.unlock(h) })
		}
	})
}

func TestWaiterIsInAsSoonAsALeaseRunsOut(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		// Polling once a second would be 700 ms late.
		rig.AtBest(w, "the time from the expiry to the grant", 300*time.Millisecond, func() time.Duration {
			dead := w.process()
			h := w.lock(dead.rival, keyhold.Lease(poll+300*time.Millisecond))
			until := h.ValidUntil()
			dead.close() // so that no release is sent
			next := rig.Granted(w, rig.Go(w.ctx, p.mu))
			if next.At.Before(until) {
				w.Fatalf("the waiter was in %v before the hold ended", until.Sub(next.At))
			}
			w.unlock(next.Hold)
			return next.At.Sub(until)
		})
	})
}

func TestWaiterFindsADeletedLock(t *testing.T) {
	everywhere(t, all, func(w *world) {
		w.lock(w.bystander.rival)
		w.settled()
		p := w.process()
		waiter := p.await(w.ctx, p.mu)
		// The waiter's calls are held up, or it could have one copy before the last is deleted.
		held := p.on(faultproxy.HoldRequest(), "try", "poll")
		w.wipe()
		w.wakesByPoll(waiter, held.Release)
	})
}

func TestHeadThatGivesUpAsItIsWokenPassesTheLockOn(t *testing.T) {
	everywhere(t, queueing, func(w *world) {
		head, next := w.process(), w.process()
		head.proxy.On(faultproxy.Any(), faultproxy.DropMessage())
		// A grant that nobody released would stand for over a second.
		rig.AtBest(w, "the time from the cancel to the next grant", poll*9/10, func() time.Duration {
			ctx, cancel := context.WithCancel(w.ctx)
			h := w.lock(w.bystander.rival)
			first, second := head.await(ctx, head.mu), next.await(w.ctx, next.rival)
			deaf := head.on(faultproxy.HoldRequest(), "poll")
			defer deaf.Release()
			w.unlock(h)
			cancel()
			start := time.Now()
			if o := rig.Receive(w, "the cancelled Lock", first); o.Err == nil {
				w.unlock(o.Hold) // a poll was already on its way
			}
			w.unlock(rig.Granted(w, second).Hold)
			return time.Since(start)
		})
	})
}
