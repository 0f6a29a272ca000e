package engine

import (
	"container/list"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/rules"
)

type lockID struct {
	rule *rules.Rule
	key  string
}

// A lockState is all that one client has going on one lock. It lasts as long as
// the lock has requests.
type lockState struct {
	lockKeys
	// series is in the owner of each request, and Redis keeps one sign of life for
	// all the places of a series. The lock's next state has another, so that it
	// cannot revive places that this one left behind.
	series            uint64
	requests, waiters int32

	sharedRequest *request // that further callers wait behind, if the rule passes locally
	turn          turn
	contention    *contention // nil until someone has to wait
}

// A contention is what a lock needs only while callers wait for it.
type contention struct {
	poller   *poll.Poller
	local    list.List     // of waiters behind the shared request, oldest first
	queued   list.List     // of requests with a place in Redis, in Redis's order
	heaviest int           // no queued request has a greater weight
	movedAt  time.Duration // by alarm.Now: when it began, or Redis last let a caller in
	outage   retry.Outage
	selfWait SelfWait

	// The latest call that found a place: when it was sent, and what the server's
	// clock read when it ran.
	sent     time.Time
	serverMs int64
	// repolled is when every place was last polled, after a fault.
	repolled time.Time
}

func (l *lockState) open(lock *Lock) {
	l.lockKeys, l.series = lock.keys(), lock.Client.serial+1
	l.client.locks[lockID{l.rule, l.keys[0]}] = l
}

func (l *lockState) requestEnded(r *request) {
	if l.leaveQueue(r); l.sharedRequest == r {
		l.sharedRequest = nil
	}
	if l.requests--; l.requests == 0 {
		l.endContention()
		delete(l.client.locks, lockID{l.rule, l.keys[0]})
	}
}

// waiterLeft ends an outage with the last waiter, since nobody would see it pass.
func (l *lockState) waiterLeft(w *waiter) {
	w.leaveLocalQueue()
	if l.waiters--; l.waiters == 0 && l.contention != nil {
		l.contention.outage = retry.Outage{}
	}
}

// outage returns why the lock's latest call failed, or nil if it did not.
func (l *lockState) outage() error {
	if l.contention == nil {
		return nil
	}
	return l.contention.outage.Err
}

func (l *lockState) contend() *contention {
	if l.contention == nil {
		l.contention = &contention{movedAt: alarm.Now(), poller: poll.Start(l.client.pace, func() { l.client.soon(l.poll) })}
	}
	return l.contention
}

func (l *lockState) endContention() {
	if l.contention != nil {
		l.contention.poller.Stop()
		l.contention = nil
		l.client.leaveInbox(l)
	}
}
