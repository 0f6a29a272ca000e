package faultproxy

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// packet is data in flight, or the end of the stream.
type packet struct {
	data  []byte
	end   bool
	delay time.Duration   // on top of the proxy's
	gate  <-chan struct{} // if set, the packet waits for it to close
	due   time.Time       // set by push, and only if there is a delay
}

func (pk packet) gated() bool {
	if pk.gate == nil {
		return false
	}
	select {
	case <-pk.gate:
		return false
	default:
		return true
	}
}

// pipe is one direction of a link: a queue that delivers in order, each packet
// once it is due.
type pipe struct {
	dst   net.Conn
	delay *atomic.Int64
	wake  chan struct{}

	mu      sync.Mutex // guards what follows
	queue   []packet
	stalled bool
}

func newPipe(dst net.Conn, delay *atomic.Int64) *pipe {
	return &pipe{dst: dst, delay: delay, wake: make(chan struct{}, 1)}
}

func (p *pipe) push(pk packet) {
	if delay := pk.delay + time.Duration(p.delay.Load()); delay > 0 {
		pk.due = time.Now().Add(delay)
	}
	p.mu.Lock()
	p.queue = append(p.queue, pk)
	p.mu.Unlock()
	p.signal()
}

func (p *pipe) stall(on bool) {
	p.mu.Lock()
	p.stalled = on
	p.mu.Unlock()
	p.signal()
}

func (p *pipe) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// holding reports whether a packet that a rule held has yet to be delivered.
func (p *pipe) holding() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.queue, func(pk packet) bool { return pk.gate != nil })
}

// take removes all that may go now, for one write. It also returns the packet
// that it stopped at, if any.
func (p *pipe) take() (ready net.Buffers, next packet, end bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stalled {
		return nil, packet{}, false
	}
	now := time.Now()
	for len(p.queue) > 0 {
		pk := p.queue[0]
		if pk.due.After(now) || pk.gated() {
			return ready, pk, false
		}
		p.queue[0] = packet{}
		p.queue = p.queue[1:]
		if pk.end {
			return ready, packet{}, true
		}
		ready = append(ready, pk.data)
	}
	return ready, packet{}, false
}

// deliver runs until the end of the stream has been reached or closed is closed.
func (p *pipe) deliver(closed <-chan struct{}) {
	var short shortSleeper
	defer short.close()
	for {
		ready, next, end := p.take()
		wrote := len(ready) > 0
		if wrote {
			// A dead peer is noticed by the goroutine that reads from it.
			_, _ = ready.WriteTo(p.dst)
		}
		if end {
			return
		}
		if wrote {
			continue
		}
		var due <-chan time.Time
		var wake <-chan struct{}
		switch wait := time.Until(next.due); {
		case next.due.IsZero() && next.gate == nil:
			wake = p.wake
		case wait > shortSleep:
			due, next.gate = time.After(wait-shortSleep/2), nil
		case wait > 0 || next.gate == nil:
			short.sleep(wait)
			continue
		}
		select {
		case <-wake:
		case <-due:
		case <-next.gate:
		case <-closed:
			return
		}
	}
}

// shortSleep is the longest wait left to a shortSleeper, which cannot be woken.
const shortSleep = 4 * time.Millisecond
