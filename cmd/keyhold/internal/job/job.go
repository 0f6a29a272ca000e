// Package job runs a command that must be dead before a lease ends.
//
// The command gets a process group of its own, so that all of it can be stopped,
// and the terminal when it needs it. A guard process kills the group if this
// process is killed, or is frozen until the lease is nearly over.
package job

import (
	"errors"
	"os"
	"os/exec"
	"time"
)

const (
	// longestTerm is the longest term that every kind of lock is sure to grant.
	longestTerm = 30 * time.Second
	// lostGrace is the time from TERM to KILL once the lock may be someone else's.
	lostGrace = time.Second
	// linger is how long processes that outlive the command get to end by themselves.
	linger = 500 * time.Millisecond
	// killWait bounds the wait for killed processes that are not ours to reap.
	killWait = time.Second
	// groupPoll is how often a group without its leader is looked at.
	groupPoll = 10 * time.Millisecond
)

// ErrLapsing means that the command was stopped because the lease was about to end.
var ErrLapsing = errors.New("it could not be renewed in time")

// A Lease is the right to run, such as a *keyhold.Hold.
type Lease interface {
	// ValidUntil is when it ends unless it is renewed, or zero if it has ended.
	ValidUntil() time.Time
	Done() <-chan struct{}
	Err() error
}

// A Result says how a command ended.
type Result struct {
	// Status is its exit status, or 128 plus the signal that killed it.
	Status int
	// Lost is set if the lease did not last: ErrLapsing, or the lease's error.
	Lost error
	// Swept says that it left processes behind, which were stopped.
	Swept bool
	// Interrupt is set if SIGINT killed it.
	Interrupt Interrupt
}

// An Interrupt says who has seen a SIGINT.
type Interrupt int

// The zero Interrupt means that there was none.
const (
	// Received is one that this process got.
	Received Interrupt = iota + 1
	// Diverted is one that went to the command alone, since it had the terminal.
	Diverted
)

// A run follows one command from its start until its group is empty.
type run struct {
	Result
	group *group
	lease Lease
	// How long before the end of the lease the group gets TERM, and KILL. A
	// renewal falls due with two thirds of the lease left.
	termLead, killLead time.Duration

	sweepAt time.Time // when what outlives the command gets TERM
	killAt  time.Time // set once TERM was sent
	killed  time.Time
}

// Run starts cmd on this process's stdin, stdout and stderr, passes signals on to
// it, and returns when its whole process group is gone. ttl is the length of the
// lease. An error means that it did not start.
func Run(cmd *exec.Cmd, lease Lease, ttl time.Duration, signals chan os.Signal) (Result, error) {
	term := min(ttl, longestTerm)
	r := &run{lease: lease, termLead: term / 4, killLead: min(term/10, time.Second)}
	// Timers stand still while a machine sleeps, so the clock is read this often.
	recheck := min(term/10, 250*time.Millisecond)

	// A grant whose reply was slow has little time left, until its first renewal.
	until := lease.ValidUntil()
	for ; time.Until(until) <= r.termLead; until = lease.ValidUntil() {
		if err := lease.Err(); err != nil {
			return Result{Lost: err}, nil
		}
		time.Sleep(min(recheck, groupPoll))
	}
	var err error
	if r.group, err = start(cmd, until.Add(-r.killLead), signals); err != nil {
		return Result{}, err
	}
	defer r.group.close()

	timer := time.NewTimer(0)
	defer timer.Stop()
	for ended := lease.Done(); ; {
		var sig os.Signal
		select {
		case sig = <-signals:
		case <-timer.C:
		case <-ended:
			ended = nil
		}
		// The lease comes first, so that SIGCONT never revives a command that has lost it.
		next := r.enforce(time.Now())
		if sig != nil && r.killed.IsZero() {
			r.group.forward(sig)
		}
		if r.group.reap(&r.Result) {
			if r.finished(time.Now()) {
				return r.Result, nil
			}
			next = min(next, groupPoll)
		}
		timer.Reset(min(next, recheck))
	}
}

// enforce sends the signals that are due, and returns the time until the next.
func (r *run) enforce(now time.Time) time.Duration {
	if !r.killed.IsZero() {
		return killWait
	}
	until := r.lease.ValidUntil()
	if until.IsZero() {
		if r.Lost == nil {
			r.Lost = r.lease.Err()
		}
		// Only the wall clock counts the time that the machine slept.
		r.stop(now, min(lostGrace, r.group.deadline.Sub(now), r.group.deadline.Round(0).Sub(now)))
	} else {
		r.group.extend(until.Add(-r.killLead))
		if left := until.Sub(now) - r.termLead; left <= 0 {
			r.Lost = ErrLapsing
			r.stop(now, r.group.deadline.Sub(now))
		} else if r.killAt.IsZero() {
			return left
		}
	}
	if !now.Before(r.killAt) {
		r.group.kill()
		r.killed = now
	}
	return r.killAt.Sub(now)
}

// stop sends TERM once, if there is time for it, and has KILL follow within grace.
func (r *run) stop(now time.Time, grace time.Duration) {
	if r.killAt.IsZero() && grace > 0 {
		r.group.terminate()
	}
	if at := now.Add(grace); r.killAt.IsZero() || at.Before(r.killAt) {
		r.killAt = at
	}
}

// finished sees to what the command has left behind, which would otherwise work
// on without the lock, and reports whether it is gone.
func (r *run) finished(now time.Time) bool {
	switch {
	case r.group.empty():
		return true
	case !r.killed.IsZero():
		return now.Sub(r.killed) > killWait
	case r.sweepAt.IsZero():
		r.sweepAt = now.Add(linger)
	case now.After(r.sweepAt) && r.killAt.IsZero():
		r.Swept = true
		r.stop(now, r.termLead-r.killLead)
	}
	return false
}
