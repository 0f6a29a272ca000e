package watchdog_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/watchdog"
)

const length = 30 * time.Second

// recorder notes when it is called, counted from when it was started.
type recorder struct {
	watchdog.Lease
	dog      *watchdog.Watchdog
	began    time.Time
	confirms bool

	mu                 sync.Mutex
	renewals, expiries []time.Duration
}

func start(dog *watchdog.Watchdog, final, confirms bool) *recorder {
	r := &recorder{dog: dog, began: time.Now(), confirms: confirms}
	dog.Start(&r.Lease, r, watchdog.Term{Sent: r.began, Length: length, Final: final})
	return r
}

func (r *recorder) Renew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.renewals = append(r.renewals, time.Since(r.began))
	if r.confirms {
		r.dog.Confirm(&r.Lease, watchdog.Term{Sent: time.Now(), Length: length})
	}
}

func (r *recorder) Expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expiries = append(r.expiries, time.Since(r.began))
}

func (r *recorder) after(d time.Duration) (renewals, expiries []time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.renewals), slices.Clone(r.expiries)
}

const validity = length - length/100 - 2*time.Millisecond

func TestAConfirmedLeaseIsRenewedEveryThird(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(new(watchdog.Watchdog), false, true)
		renewals, expiries := r.after(3 * length)
		if len(renewals) != 9 || len(expiries) != 0 || !r.Valid() {
			t.Fatalf("renewals %v, expiries %v, valid %v", renewals, expiries, r.Valid())
		}
		r.dog.Stop(&r.Lease)
		if later, expiries := r.after(3 * length); len(later) != 9 || len(expiries) != 0 {
			t.Fatalf("after Stop: renewals %v, expiries %v", later, expiries)
		}
	})
}

func TestRenewalIsRetriedUntilValidityEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(new(watchdog.Watchdog), false, false)
		renewals, expiries := r.after(2 * length)
		if len(renewals) < 20 || !slices.Equal(expiries, []time.Duration{validity}) || r.Valid() {
			t.Fatalf("renewals %v, expiries %v, valid %v", renewals, expiries, r.Valid())
		}
		if r.dog.Confirm(&r.Lease, watchdog.Term{Sent: time.Now(), Length: length}) || r.Valid() {
			t.Fatal("a late confirmation revived the lease")
		}
	})
}

func TestAFinalTermOnlyExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		renewals, expiries := start(new(watchdog.Watchdog), true, true).after(2 * length)
		if len(renewals) != 0 || !slices.Equal(expiries, []time.Duration{validity}) {
			t.Fatalf("renewals %v, expiries %v", renewals, expiries)
		}
	})
}

func TestAnOlderReplyDoesNotShortenTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(new(watchdog.Watchdog), false, false)
		defer r.dog.Stop(&r.Lease)
		r.dog.Confirm(&r.Lease, watchdog.Term{Sent: r.began.Add(-length / 2), Length: length})
		if got := r.Until().Sub(r.began); got != validity {
			t.Fatalf("valid for %v, want %v", got, validity)
		}
	})
}

func TestValidityNeedsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(new(watchdog.Watchdog), false, false)
		r.dog.Stop(&r.Lease)
		if r.after(validity - time.Nanosecond); !r.Valid() {
			t.Fatal("invalid before its end")
		}
		if r.after(time.Nanosecond); r.Valid() {
			t.Fatal("valid at its end")
		}
	})
}

func TestRenewInComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(new(watchdog.Watchdog), false, true)
		defer r.dog.Stop(&r.Lease)
		r.dog.RenewIn(&r.Lease, 100*time.Millisecond)
		if renewals, _ := r.after(time.Second); !slices.Equal(renewals, []time.Duration{100 * time.Millisecond}) {
			t.Fatalf("renewals %v", renewals)
		}
	})
}

func TestLeasesOfOneLengthFallDueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog := new(watchdog.Watchdog)
		var all []*recorder
		for range 1000 {
			all = append(all, start(dog, false, true))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(length / 3)
		instants := map[int64]bool{}
		for _, r := range all {
			renewals, _ := r.after(0)
			instants[r.began.Add(renewals[0]).UnixNano()] = true
			dog.Stop(&r.Lease)
		}
		if len(instants) > 2 {
			t.Fatalf("leases begun within a second were renewed at %d instants", len(instants))
		}
	})
}

type printer struct{ expired chan struct{} }

func (printer) Renew()    {}
func (p printer) Expire() { close(p.expired) }

func Example() {
	var dog watchdog.Watchdog
	var lease watchdog.Lease
	holder := printer{make(chan struct{})} // whose renewals are never confirmed

	dog.Start(&lease, holder, watchdog.Term{Sent: time.Now(), Length: 50 * time.Millisecond})
	<-holder.expired
	fmt.Println("valid:", lease.Valid())
	// Output: valid: false
}
