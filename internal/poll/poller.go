// Package poll is the one rule for waiting on Redis: look again when a message
// says so, each second in case one was lost, and often while none can be heard.
package poll

import (
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/pubsub"
)

const (
	// Every bounds how late a lost message makes a waiter, until a [Pace] stretches it.
	Every = time.Second
	// Deaf takes its place while no message can be expected.
	Deaf = 50 * time.Millisecond
)

// A Poller says when to look again, for any number of waiters. It is safe for
// concurrent use.
type Poller struct {
	pace *Pace

	mu            sync.Mutex   // guards the fields below
	timer         *alarm.Timer // nil once it is stopped
	subscriptions []*pubsub.Subscription
}

// Start returns a Poller that calls poll, as [alarm.Clock] does, at least as often as
// the pace says. It does not wait for a poll's reply, which may be stuck on a dead connection.
func Start(pace *Pace, poll func()) *Poller {
	p := &Poller{pace: pace}
	pace.pollers.Add(1)
	p.timer = &alarm.Timer{Bell: alarm.Func(func() {
		every := pace.Every(0)
		p.within(every, every)
		poll()
	})}
	p.Within(pace.Every(0))
	return p
}

// Within brings the next poll forward to at most d from now, and to at most [Pace.Deaf]
// if one of its channels is not being heard. It is called with each poll's reply.
func (p *Poller) Within(d time.Duration) { p.within(d, min(d, p.pace.Deaf())) }

func (p *Poller) within(d, ifDeaf time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(p.subscriptions, func(s *pubsub.Subscription) bool { return !s.Live() }) {
		d = ifDeaf
	}
	if p.timer != nil {
		p.pace.clock.By(p.timer, p.pace.due(d))
	}
}

// Listen polls at each message on a channel, and whenever one may have gone
// unheard. The empty name stands for a channel that cannot be subscribed to.
func (p *Poller) Listen(hub *pubsub.Hub, channel string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var s *pubsub.Subscription
	if channel != "" && p.timer != nil {
		s = hub.Subscribe(channel, pubsub.Listener{Message: func(string) { p.Within(0) }, Changed: func() { p.Within(0) }})
	}
	if p.subscriptions = append(p.subscriptions, s); s.Live() {
		p.pace.clock.By(p.timer, alarm.Now()) // someone else had subscribed, and a message may just have been missed
	}
}

// Listens reports whether it has a channel.
func (p *Poller) Listens() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.subscriptions) > 0
}

// Unlisten leaves its channels.
func (p *Poller) Unlisten() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.subscriptions {
		s.Close()
	}
	p.subscriptions = nil
}

// Stop ends the polls. One that is already under way may still arrive.
func (p *Poller) Stop() {
	p.mu.Lock()
	if p.timer != nil {
		p.pace.clock.Stop(p.timer)
		p.pace.pollers.Add(-1)
		p.timer = nil
	}
	p.mu.Unlock()
	p.Unlisten()
}
