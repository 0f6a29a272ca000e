// Package swarm runs random schedules on package sim, and checks each against
// docs/guarantees.md.
//
// A seed decides the servers, the clients, the locks, what each goroutine does,
// and the faults. Each seed uses only a few of the features and a few kinds of
// fault, so that rare combinations are common somewhere.
package swarm

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A run is one schedule while it is under way.
type run struct {
	plan      *plan
	world     *sim.World
	redis     *sim.Service
	nodes     []*sim.Service // the redlock's servers
	processes []*process
	clients   []*client
	history   *history
	lookout   *lookout

	// disturbances are the goroutines that inject faults and change limits.
	disturbances sync.WaitGroup
	visitors     atomic.Int32 // gives each its name

	mu       sync.Mutex            // guards reserved
	reserved map[*sim.Service]bool // the services that have a fault under way

	// What was still there when it should have gone.
	stuck      []*call
	keys       []string
	goroutines []string
}

const (
	// longestSchedule is far more than the workers need, even behind dead holders.
	longestSchedule = 15 * time.Minute
	// longestLife is more than any lease, tombstone or retry of a schedule lasts.
	longestLife = 3 * time.Minute
)

// Run runs the schedule of a seed. It writes what happens to trace, unless that
// is nil.
func Run(t *testing.T, seed uint64, trace io.Writer) Result {
	t.Helper()
	return runPlan(t, newPlan(seed), trace)
}

// runPlan judges without the excuses that are named.
func runPlan(t *testing.T, p *plan, trace io.Writer, withheld ...string) (result Result) {
	t.Helper()
	sim.RunSeed(t, p.seed, trace, func(_ *testing.T, w *sim.World) {
		r := newRun(w, p)
		r.play()
		result = r.judge(withheld)
	})
	return result
}

func newRun(w *sim.World, p *plan) *run {
	r := &run{
		plan: p, world: w, history: &history{world: w}, reserved: map[*sim.Service]bool{},
		lookout: &lookout{world: w, plan: p, forced: map[string]bool{}, exposed: map[string][]drop{}, evicted: map[string][]drop{}},
	}
	w.Logf("plan", "%d replicas %v away, %d Sentinels, maxmemory %d, identity hidden %v, prefix %q",
		p.redis.Replicas, p.redis.ReplicaRoundTrip, p.redis.Sentinels, p.redis.MaxMemory, p.redis.HideIdentity, p.prefix)
	config := p.redis
	config.Watch = r.lookout.watch
	r.redis = w.NewService("redis", config)
	if p.callTime > 0 {
		r.redis.Primary().SetCallTime(p.callTime)
	}
	if p.has(redlockKind) {
		d := newDice(p.seed, "redlock servers")
		for i := range redlockNodes {
			r.nodes = append(r.nodes, w.NewService(fmt.Sprintf("node%d-", i+1), sim.Config{ClockSkew: drawSkew(d), Watch: r.lookout.watch}))
		}
	}
	for _, process := range p.processes {
		r.processes = append(r.processes, r.startProcess(process))
	}
	return r
}

func (r *run) play() {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	var workers sync.WaitGroup
	for _, p := range r.processes {
		for i := range p.workers {
			workers.Go(func() { r.work(ctx, p, fmt.Sprint(p.name, "/", i+1)) })
		}
	}
	if r.plan.badDay {
		workers.Go(func() { r.haveBadDay(ctx) })
	} else if r.plan.latchCount > 0 {
		workers.Go(func() { r.useLatch(ctx) })
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		workers.Wait()
		r.disturbances.Wait()
		r.pileUp(ctx)
		r.sendCrowd(ctx)
	}()
	if !r.await(ctx, done) {
		r.noteStuck()
		giveUp()
		<-done
	}
	r.windDown()
}

// await reports whether the workers finish in time.
func (r *run) await(ctx context.Context, done <-chan struct{}) bool {
	const reopenEvery = 20 * time.Second
	for r.world.Now() < longestSchedule {
		select {
		case <-done:
			return true
		case <-time.After(reopenEvery):
			r.reopenSemaphores(ctx)
		}
	}
	return false
}

// reopenSemaphores removes a limit that a fault has left in place, since no
// waiter gets past a limit of 0.
func (r *run) reopenSemaphores(ctx context.Context) {
	for _, l := range r.plan.locks {
		if l.kind == semaphoreKind && r.plan.mix.setPermits > 0 {
			operator, _ := r.redis.NewClient("operator", keyhold.WithPrefix(r.plan.prefix))
			r.world.Logf("operator", "ResetPermits returns %v", semaphore.New(operator, l.name, permits).ResetPermits(ctx))
		}
	}
}

func (r *run) noteStuck() {
	r.history.record(func() {
		for _, c := range slices.Concat(r.history.calls, r.history.latch) {
			if c.returned == never {
				r.stuck = append(r.stuck, c)
			}
		}
	})
}

// windDown looks for what is left, at longer and longer intervals.
func (r *run) windDown() {
	for pause := 100 * time.Millisecond; pause < longestLife; pause *= 2 {
		time.Sleep(pause)
		r.lookEverywhere()
	}
	for _, service := range append([]*sim.Service{r.redis}, r.nodes...) {
		service.Primary().Look(func(view sim.View) { r.keys = append(r.keys, view.Keys()...) })
	}
	for _, c := range r.clients {
		r.close(c)
	}
	r.goroutines = r.world.CloseClients()
}

func (r *run) close(c *client) {
	// A second Close would wait for the first on a mutex, which stops virtual time.
	if c.closed.Swap(true) {
		return
	}
	c.process.stopped.Store(true)
	began := r.world.Now()
	r.world.Logf(c.process.name, "calls Close")
	_ = c.Close() // it is always nil
	r.history.record(func() {
		r.history.closes = append(r.history.closes, closing{c, sim.Span{From: began, To: r.world.Now()}})
	})
}

func (r *run) servicesOf(l *lock) []*sim.Service {
	if l.kind == redlockKind {
		return r.nodes
	}
	return []*sim.Service{r.redis}
}
