package scenarios

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// Goodput is the holds a second. Its peak is what callers without a deadline get who
// keep the lock busy, and ten times that is then offered by callers who wait for a second.
const (
	callerPatience = time.Second
	// A measurement begins once the first callers have given up, and the queue is as long as it gets.
	settling  = callerPatience + 500*time.Millisecond
	measuring = 2 * time.Second
)

// A meter counts the holds that begin while it measures.
type meter struct {
	from  time.Time
	holds atomic.Int64
}

func newMeter() *meter { return &meter{from: time.Now().Add(settling)} }

func (m *meter) count() {
	if since := time.Since(m.from); since >= 0 && since < measuring {
		m.holds.Add(1)
	}
}

func (m *meter) goodput() float64 { return float64(m.holds.Load()) / measuring.Seconds() }

func wantGoodput(t *testing.T, got, peak float64) {
	t.Helper()
	t.Logf("%.0f holds a second at ten times the load; the peak is %.0f", got, peak)
	if peak == 0 || got < 0.8*peak {
		t.Errorf("goodput is %.0f%% of the peak, want at least 80%%", 100*got/peak)
	}
}

// A hotName is one lock that every request wants.
type hotName struct {
	name string
	// new returns the lock for the i-th request, and what share of it that takes.
	new  func(c *keyhold.Client, i int) (l keyhold.Locker, share int)
	opts []keyhold.Option
	// fair says that it promises order among clients, and not only within each.
	fair bool
	// oneCallerEach says that a request has a client to itself.
	oneCallerEach bool
}

// wholeLock is the share of an exclusive hold.
const wholeLock = 100

func hotRLock(c *keyhold.Client, _ int) (keyhold.Locker, int) { return rlock.New(c, "hot"), wholeLock }

var hotNames = []hotName{
	{name: "rlock", new: hotRLock},
	{name: "rlock with Lease", new: hotRLock, opts: []keyhold.Option{keyhold.Lease(10 * time.Second)}},
	{name: "rlock with one caller a client", new: hotRLock, oneCallerEach: true},
	{name: "fairlock", fair: true, new: func(c *keyhold.Client, _ int) (keyhold.Locker, int) {
		return fairlock.New(c, "hot"), wholeLock
	}},
	{name: "rwlock", fair: true, new: func(c *keyhold.Client, i int) (keyhold.Locker, int) {
		if i%5 == 0 {
			return rwlock.New(c, "hot").Read(), 1
		}
		return rwlock.New(c, "hot").Write(), wholeLock
	}},
	{name: "semaphore", fair: true, new: func(c *keyhold.Client, _ int) (keyhold.Locker, int) {
		return semaphore.New(c, "hot", 2), wholeLock / 2
	}},
}

// A rush is the requests for a hot name. The link is twice as long as the work, so a
// grant to a caller who has left costs more than a hold does.
type rush struct {
	hotName
	t       *testing.T
	clients []*keyhold.Client
	taken   atomic.Int64 // shares of the lock

	mu     sync.Mutex // guards served
	served []servedRequest
}

type servedRequest struct {
	client *keyhold.Client
	began  time.Time
	fence  int64
}

const rushLink, rushWork = 30 * time.Millisecond, 15 * time.Millisecond

func (r *rush) addClients(redis *sim.Service, total int) {
	for len(r.clients) < total {
		c, link := warmClient(r.t, redis, fmt.Sprint("c", len(r.clients)))
		link.SetRoundTrip(rushLink)
		r.clients = append(r.clients, c)
	}
}

func (r *rush) request(c *keyhold.Client, i int, by limit, d time.Duration, m *meter) {
	lock, share := r.new(c, i)
	began := time.Now()
	hold, err := by.lock(r.t.Context(), lock, d, r.opts...)
	if took := time.Since(began); err != nil {
		if !errors.Is(err, by.err) || took < d || took > d+4*rushLink {
			r.t.Errorf("a call with a %s of %v failed after %v: %v", by.name, d, took, err)
		}
		return
	}
	m.count()
	r.mu.Lock()
	r.served = append(r.served, servedRequest{c, began, hold.Fence()})
	r.mu.Unlock()
	if r.taken.Add(int64(share)) > wholeLock {
		r.t.Error("conflicting holds are open together")
	}
	time.Sleep(rushWork)
	r.taken.Add(-int64(share))
	if err := hold.Unlock(); err != nil {
		r.t.Error(err)
	}
}

// wantOrder goes by fences, since those are in the order in which Redis granted.
func (r *rush) wantOrder() {
	// Calls that begin together may reach Redis in either order, and one may have to dial first.
	const together = 4 * rushLink
	slices.SortFunc(r.served, func(a, b servedRequest) int { return cmp.Compare(a.fence, b.fence) })
	for i, first := range r.served {
		for _, second := range r.served[i+1:] {
			lead := first.began.Sub(second.began)
			if r.fair && lead > together || !r.fair && first.client == second.client && lead > 0 {
				r.t.Fatalf("a call was served ahead of one that had begun %v before it", lead)
			}
		}
	}
}

func (r *rush) play(redis *sim.Service, by limit) {
	const clients, callers = 4, 16
	if r.addClients(redis, clients); r.oneCallerEach {
		r.addClients(redis, callers)
	}
	peak := newMeter()
	var requests atomic.Int64
	repeat(callers, settling+measuring, func(caller int) {
		r.request(r.clients[caller%len(r.clients)], int(requests.Add(1)), by, time.Minute, peak)
	})

	rate := 10 * peak.goodput()
	if r.oneCallerEach {
		r.addClients(redis, int(1.3*rate*callerPatience.Seconds()))
	}
	overload := newMeter()
	r.served = nil
	offer(rate, settling+measuring, func(i int) { r.request(r.clients[i%len(r.clients)], i, by, callerPatience, overload) })
	wantGoodput(r.t, overload.goodput(), peak.goodput())
	r.wantOrder()
}

func TestAHotNameKeepsItsGoodputAndItsOrderAtTenTimesTheLoad(t *testing.T) {
	for _, hot := range hotNames {
		for _, by := range limits {
			for replicas := range 2 {
				t.Run(fmt.Sprintf("%s/%s/%d replicas", hot.name, by.name, replicas), func(t *testing.T) {
					bigScenario(t, sim.Config{Replicas: replicas}, func(t *testing.T, _ *sim.World, redis *sim.Service) {
						(&rush{hotName: hot, t: t}).play(redis, by)
					})
				})
			}
		}
	}
}
