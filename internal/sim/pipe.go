package sim

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"
)

// A pipe is one direction of a connection. As with TCP, packets arrive in the
// order in which they were sent, so one that is late holds up those behind it.
type pipe struct {
	world     *World
	id        uint64
	roundTrip *time.Duration
	open      func() bool // whether packets can arrive now
	packets   []*packet
	scheduled bool // an event will call deliver
}

type packet struct {
	due    time.Duration
	arrive func()
	rule   *Rule // that holds or delays it, if any
}

func (w *World) newPipe(name string, roundTrip *time.Duration, open func() bool) *pipe {
	id := fnv.New64a()
	_, _ = id.Write([]byte(name)) // a hash cannot fail
	p := &pipe{world: w, id: id.Sum64() ^ w.seed, roundTrip: roundTrip, open: open}
	w.pipes = append(w.pipes, p)
	return p
}

// latency is between 80% and 100% of half the round trip. It depends only on the
// seed, the pipe and the time. So a pipeline stays together, and the order in
// which goroutines run within one instant changes no delay.
func (p *pipe) latency() time.Duration {
	var dice rand.PCG
	dice.Seed(p.id, uint64(p.world.Now())*0x9e3779b97f4a7c15)
	most := *p.roundTrip / 2
	return most - time.Duration(dice.Uint64()%uint64(most/5+1))
}

// send has arrive called at the far end. The rule may be nil.
func (p *pipe) send(rule *Rule, arrive func()) {
	delay := p.latency()
	if rule != nil {
		delay += rule.action.delay
	}
	p.packets = append(p.packets, &packet{due: p.world.Now() + delay, arrive: arrive, rule: rule})
	if len(p.packets) == 1 {
		p.schedule(delay)
	}
}

// restart follows a change that may have opened the pipe.
func (p *pipe) restart() {
	if len(p.packets) > 0 {
		p.schedule(p.latency())
	}
}

func (p *pipe) schedule(delay time.Duration) {
	if !p.scheduled {
		p.scheduled = true
		p.world.after(delay, p.deliver)
	}
}

func (p *pipe) deliver() {
	p.scheduled = false
	p.deliverDue()
}

func (p *pipe) deliverDue() {
	for len(p.packets) > 0 && !p.packets[0].rule.holds() && p.open() {
		first := p.packets[0]
		if early := first.due - p.world.Now(); early > 0 {
			p.schedule(early)
			return
		}
		p.packets = p.packets[1:]
		first.arrive()
	}
}

// drop loses the packets on their way. Those that a rule holds or delays stay,
// since the rule's purpose is to make them land late.
func (p *pipe) drop() {
	p.packets = slices.DeleteFunc(p.packets, func(pk *packet) bool { return pk.rule == nil })
}
