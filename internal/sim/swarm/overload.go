package swarm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim"
)

// This file has the overload that some schedules get, and what it may cost a caller.

const (
	largestCrowd = 20
	// longestBacklog is more calls than a schedule has at a server at once.
	longestBacklog = 2 * largestCrowd
	// smallPool is the size of a go-redis pool that a schedule may fill.
	smallPool = 8
)

var poolFull = faultKind{name: "pool full", inject: (*injection).fillPool, harmless: true}

func (in *injection) fillPool() {
	in.struck()
	in.target.link.FillPool(in.duration.Truncate(time.Second) + time.Second)
}

func (p *plan) drawOverload(d dice) {
	if d.chance(0.08) {
		p.crowd = largestCrowd/2 + d.IntN(largestCrowd/2+1)
	}
	if d.chance(0.08) {
		p.callTime = d.between(20*time.Microsecond, 500*time.Microsecond)
	}
	if d.chance(0.08) {
		p.faults = append(p.faults, poolFull, poolFull)
	}
}

// sendCrowd has callers with a deadline come for one lock, several times as fast as
// it can serve them. So most reach their deadline at the head of the queue.
func (r *run) sendCrowd(ctx context.Context) {
	d := newDice(r.plan.seed, "crowd")
	l, work := pick(d, r.plan.locks...), d.between(time.Millisecond, 300*time.Millisecond)
	turn := work + 2*pick(d, r.processes...).roundTrip
	patience, gap := d.between(2*turn, 5*turn), d.between(turn/10, turn/2)
	var callers sync.WaitGroup
	for i := range r.plan.crowd {
		s := pick(d, &step{wait: patience}, &step{deadline: patience})
		s.method, s.work, s.members = lockMethod, work, []member{r.plan.drawMember(d, l)}
		if d.chance(r.plan.mix.lease) {
			s.lease = 10 * time.Second
		}
		process := pick(d, r.processes...)
		c := &call{step: s, name: fmt.Sprintf("%s/c%d", process.name, i+1), process: process}
		if process.stopped.Load() || r.leaseTooShort(c) {
			continue
		}
		if d.chance(r.plan.mix.fault / 4) {
			r.disturbances.Go(func() { r.injectBurst(ctx, c) })
		}
		callers.Go(func() { r.perform(ctx, c) })
		time.Sleep(d.between(gap/2, 2*gap))
	}
	callers.Wait()
	r.disturbances.Wait()
}

const (
	// asideSlack is what a waiter may add to its round trips when it steps aside.
	asideSlack = 50 * time.Millisecond
	// memberTrips is how many round trips early a member of a multi-lock may step aside.
	memberTrips = 4
)

// mayStepAsideFrom returns the time from which the call may let others pass, since a
// grant might no longer reach it before its deadline. It is never if it has none.
func (j *judge) mayStepAsideFrom(c *call) time.Duration {
	patience := never
	for _, limit := range []time.Duration{c.wait, c.deadline} {
		if limit > 0 {
			patience = min(patience, limit)
		}
	}
	if patience == never {
		return never
	}
	due, notice := c.began+patience, j.stepTime(c.process)
	if c.multi {
		notice *= memberTrips
	}
	// A client judges its link by its last round trips, however long ago a fault slowed them.
	if _, troubled := j.troubled(c, sim.Span{To: due}); troubled {
		notice = patience
	}
	return due - min(notice+asideSlack, patience/2)
}

// checkLeaving asks, of each request to give up a place, whether its client had a
// waiter who was about to run out of time.
func (j *judge) checkLeaving(cl *client) {
	for _, a := range j.answers[cl] {
		for _, sent := range a.Command.Calls() {
			if sent.Verb() != "leave" {
				continue
			}
			j.result.Counts["call: stepped aside"]++
			if !slices.ContainsFunc(j.history.calls, func(c *call) bool {
				return c.uses(cl) && c.takesName(strings.TrimPrefix(sent.Key, j.plan.prefix)) &&
					j.mayStepAsideFrom(c) <= a.Served && a.Served <= j.presence(c).To
			}) {
				j.violate("left early", "at %s, %s left the queue of %q", seconds(a.Served), sent.Owner, sent.Key)
			}
		}
	}
}

func (c *call) takesName(name string) bool {
	return slices.ContainsFunc(c.members, func(m member) bool { return m.lock.name == name })
}
