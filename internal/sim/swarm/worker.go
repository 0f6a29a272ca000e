package swarm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// work is one goroutine of a process. Faults begin beside its steps, so that
// they fall where something is going on.
func (r *run) work(ctx context.Context, p *process, name string) {
	d := newDice(r.plan.seed, name)
	for i := range r.plan.stepsPerWorker() {
		time.Sleep(r.plan.drawPause(d))
		c := &call{step: r.plan.drawStep(d), name: fmt.Sprintf("%s.%d", name, i+1), process: p}
		r.plan.drawWrappers(newDice(r.plan.seed, "wrappers of "+c.name), c.step)
		if r.leaseTooShort(c) && c.method == runMethod {
			c.deadline = time.Second // or it might campaign for ever
		} else if r.leaseTooShort(c) && c.wait == 0 && !c.oneAttempt() {
			c.wait = d.between(10*time.Millisecond, time.Second) // or it would try for a whole TTL
		}
		if d.chance(r.plan.mix.fault) {
			r.disturbances.Go(func() { r.injectBurst(ctx, c) })
		}
		if l := c.members[0].lock; l.kind != redlockKind && d.chance(r.plan.mix.forceUnlock) {
			r.forceUnlock(ctx, c)
		} else if l.kind == semaphoreKind && d.chance(r.plan.mix.setPermits) {
			limit, duration := d.IntN(permits+2), 2*r.plan.drawPause(d)
			r.disturbances.Go(func() { r.setPermits(ctx, c, limit, duration) })
		}
		r.perform(ctx, c)
		if p.stopped.Load() {
			return
		}
	}
}

// visit has one more goroutine of a process ask for the locks of another call,
// and wait for at most that long.
func (r *run) visit(ctx context.Context, p *process, name string, members []member, wait time.Duration) {
	if !p.stopped.Load() {
		s := &step{members: members, multi: len(members) > 1, method: lockMethod, wait: wait, work: wait / 16}
		r.perform(ctx, &call{step: s, name: name, process: p})
	}
}

// perform makes the call, and holds the lock for as long as its step says.
func (r *run) perform(ctx context.Context, c *call) {
	r.world.Logf(c.name, "calls %v", c.step)
	r.history.begin(c)
	ctx, stop := r.contextFor(ctx, c)
	defer stop()
	locker := c.process.locker(c.step)
	switch c.method {
	case doMethod:
		r.performDo(ctx, c, locker)
	case runMethod:
		r.performRun(ctx, c)
	case tryMethod:
		r.performLock(ctx, c, locker.TryLock)
	default:
		r.performLock(ctx, c, locker.Lock)
	}
}

func (r *run) performLock(ctx context.Context, c *call, take func(context.Context, ...keyhold.Option) (*keyhold.Hold, error)) {
	handle, err := take(ctx, c.options()...)
	if err != nil {
		r.history.refused(c, err)
		return
	}
	r.holdOn(c, handle)
	if c.downgrade && handle.Err() == nil {
		r.downgrade(c)
		return
	}
	r.history.unlocked(c, handle.Unlock())
}

func (r *run) performDo(ctx context.Context, c *call, locker keyhold.Locker) {
	entered := false
	err := locker.Do(ctx, func(ctx context.Context) error {
		entered = true
		r.holdOn(c, keyhold.FromContext(ctx))
		return nil
	}, c.options()...)
	if entered {
		r.history.unlocked(c, err)
	} else {
		r.history.refused(c, err)
	}
}

// performRun leads for one term. Run tells nothing of its Unlock, so the outcome
// is taken from the hold.
func (r *run) performRun(ctx context.Context, c *call) {
	ctx, resign := context.WithCancel(ctx)
	defer resign()
	err := leader.New(c.process.main.Client, c.members[0].lock.name).Run(ctx, func(ctx context.Context) error {
		defer resign()
		r.history.record(func() { c.term = leader.Term(ctx) })
		r.holdOn(c, keyhold.FromContext(ctx))
		return nil
	})
	switch {
	case c.handle == nil:
		r.history.refused(c, err)
	case errors.Is(c.handle.Err(), keyhold.ErrReleased):
		r.history.unlocked(c, nil)
	default:
		r.history.unlocked(c, c.handle.Err())
	}
}

// contextFor applies the step's deadline and cancellation.
func (r *run) contextFor(parent context.Context, c *call) (context.Context, func()) {
	ctx, cancel := context.WithCancel(c.into(parent))
	if c.cancel > 0 {
		time.AfterFunc(c.cancel, cancel)
	}
	expire := cancel
	if c.deadline > 0 {
		ctx, expire = context.WithTimeout(ctx, c.deadline)
	}
	stop := context.AfterFunc(ctx, func() { r.history.record(func() { c.contextEnded = r.world.Now() }) })
	return ctx, func() {
		if ctx.Err() == nil {
			stop()
		}
		expire()
		cancel()
	}
}

// holdOn does the work under a lock. It goes on after a loss, as work that
// does not watch its context would.
func (r *run) holdOn(c *call, handle *keyhold.Hold) {
	r.history.acquired(c, handle)
	go func() {
		<-handle.Done()
		r.history.ended(c)
	}()
	var nested sync.WaitGroup
	for i, s := range c.nested {
		inner := &call{step: s, name: fmt.Sprintf("%s.%d", c.name, i+1), process: c.process, outer: c}
		nested.Go(func() {
			time.Sleep(s.work / 3)
			r.perform(handle.Context(), inner)
		})
	}
	time.Sleep(c.work)
	nested.Wait()
	r.world.Logf(c.name, "is done, and Err is %v", handle.Err())
	left := time.Until(handle.ValidUntil())
	r.history.record(func() { c.unlocking, c.validityLeft = r.world.Now(), left })
}

func (r *run) downgrade(write *call) {
	s := *write.step
	s.members, s.nested = []member{{lock: write.members[0].lock, mode: readMode, weight: 1}}, nil
	read := &call{step: &s, name: write.name + "r", process: write.process, downgraded: write}
	r.world.Logf(read.name, "downgrades")
	r.history.begin(read)
	handle, err := rwlock.New(write.process.main.Client, s.members[0].lock.name).Downgrade(write.handle)
	if err != nil {
		r.history.refused(read, err)
		_ = write.handle.Unlock() // the downgrade may or may not have ended it
		r.history.unlocked(write, write.handle.Err())
		return
	}
	r.history.unlocked(write, nil)
	r.holdOn(read, handle)
	r.history.unlocked(read, handle.Unlock())
}

func (r *run) forceUnlock(ctx context.Context, before *call) {
	l := before.members[0].lock
	r.world.Logf(before.name, "calls ForceUnlock on %q", l.name)
	f := r.beginFault("force unlock")
	freed, err := before.process.admin(l).ForceUnlock(ctx)
	r.endFault(f)
	r.world.Logf(before.name, "ForceUnlock returns %v, %v", freed, err)
}

// setPermits changes a semaphore's limit for a while. The checks go by the limit
// that Redis is seen to have, so it does not matter whether the calls succeed.
func (r *run) setPermits(ctx context.Context, beside *call, limit int, d time.Duration) {
	sem := semaphore.New(beside.process.main.Client, beside.members[0].lock.name, permits)
	f := r.beginFault("set permits")
	time.Sleep(d / 7)
	r.world.Logf(beside.name, "SetPermits(%d) returns %v", limit, sem.SetPermits(ctx, limit))
	time.Sleep(d)
	r.world.Logf(beside.name, "ResetPermits returns %v", sem.ResetPermits(ctx))
	r.endFault(f)
}
