package behaviour

import (
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestRenewalRunsEveryThirdAndStopsWithTheHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const lease = 3 * time.Second
		p := w.process(keyhold.WithTTL(lease))
		renewals := p.proxy.Count(rig.Verb(w.name, "renew").And(faultproxy.HasArg(w.name)))
		start := time.Now()
		h := w.lock(p.mu)
		w.outlasts(h, lease+lease/2)
		if left := w.left(); left > lease {
			w.Errorf("renewal raised the lease to %v", left)
		}
		w.unlock(h)
		// Halves would give 3 at most. A redlock makes one more, soon after the grant.
		if got, most := renewals.Fired()/len(w.nodes), int(time.Since(start)/(lease/4))+2; got < 4 || got > most {
			w.Errorf("%d renewals in %v of a lease of %v", got, time.Since(start), lease)
		}

		w.freed()
		w.fallsSilent(p, lease/2)
	})
}

// fallsSilent waits for a time of length d in which p makes no call about the
// lock. Only calls that were already on their way may come before it.
func (w *world) fallsSilent(p *process, d time.Duration) {
	w.Helper()
	for range 2 {
		calls := p.proxy.Count(faultproxy.Script(w.name))
		time.Sleep(d)
		if calls.Fired() == 0 {
			return
		}
	}
	w.Error("calls about the lock go on")
}

func TestRenewalIsRetriedThroughAPassingFault(t *testing.T) {
	variants(t, all, map[string]faultproxy.Action{
		"timeout":  faultproxy.BlackHoleConn(),
		"cut":      faultproxy.CutBeforeReply(),
		"BUSY":     faultproxy.Fail("BUSY Redis is busy running a script"),
		"LOADING":  faultproxy.Fail("LOADING Redis is loading the dataset in memory"),
		"READONLY": faultproxy.Fail("READONLY You can't write against a read only replica."),
	}, func(w *world, fault faultproxy.Action) {
		const lease = 5 * time.Second
		p := w.process(keyhold.WithTTL(lease))
		h := w.lock(p.mu)
		granted, failing := time.Now(), p.on(fault, "renew")
		time.Sleep(lease * 4 / 10)
		rig.Fired(w, failing, len(w.nodes))
		failing.Remove()
		w.outlasts(h, time.Until(granted.Add(lease+lease/50)))
		w.unlock(h)
	})
}

func TestFailingRenewalsAreReportedAndEndInALoss(t *testing.T) {
	everywhere(t, all, func(w *world) {
		var r recorder
		logger, logs := recordLogs()
		p := w.process(shortTTL, logger, r.option())
		failing := p.on(faultproxy.Fail("LOADING Redis is loading the dataset in memory"), "renew")
		h := w.lock(p.mu)
		w.lock(w.bystander.rival)
		w.is(h.Err(), keyhold.ErrLost)
		w.is(w.observed(&r, keyhold.EventRenewalFailed).Err, keyhold.ErrUnavailable)
		w.logged(logs, "renewal failed")
		if tries := failing.Fired() / len(w.nodes); tries < 3 {
			w.Errorf("renewal was tried %d times", tries)
		}
	})
}

func TestLateRenewalTouchesOnlyItsOwnHold(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const long, short = 6 * time.Second, 3 * time.Second
		p := w.process(keyhold.WithTTL(long))
		onFree := p.once(faultproxy.DuplicateLater(), "renew")
		h := w.lock(p.mu)
		w.covered(onFree)
		onNext := p.once(faultproxy.DuplicateLater(), "renew")
		w.covered(onNext)
		w.unlock(h)
		w.freed()

		rig.Deliver(w, onFree)
		if w.stored() > 0 {
			w.Fatal("a renewal brought a released lock back")
		}
		w.lock(p.mu, keyhold.Lease(short))
		rig.Deliver(w, onNext)
		if left := w.left(); left > short {
			w.Errorf("an earlier hold's renewal stretched a lease of %v to %v", short, left)
		}
	})
}
