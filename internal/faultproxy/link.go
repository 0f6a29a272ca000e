package faultproxy

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
)

const readBuffer = 32 << 10

// link is one client connection and its connection to the server.
type link struct {
	proxy          *Proxy
	addr           string
	client, server *net.TCPConn
	up, down       *pipe
	talk           *conversation // nil on an opaque proxy
	clientGone     atomic.Bool
	closed         chan struct{}
	closeOnce      sync.Once
}

func newLink(p *Proxy, client, server *net.TCPConn, addr string) *link {
	l := &link{
		proxy: p, addr: addr, client: client, server: server,
		up: newPipe(server, &p.delay), down: newPipe(client, &p.delay),
		closed: make(chan struct{}),
	}
	if !p.opaque {
		l.talk = &conversation{link: l}
	}
	return l
}

// run returns when the link is closed. A client's hang-up travels up the pipe
// behind its requests, and the server's answer to it closes the link.
func (l *link) run() {
	readClient := func() { copyOpaque(l.up, l.client) }
	readServer := func() { copyOpaque(l.down, l.server) }
	if l.talk != nil {
		readClient, readServer = l.talk.readRequests, l.talk.readReplies
		defer l.talk.abandon()
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		readClient()
		l.clientGone.Store(true)
		l.up.push(packet{end: true})
	})
	wg.Go(func() {
		l.up.deliver(l.closed)
		_ = l.server.CloseWrite()
	})
	wg.Go(func() {
		readServer()
		l.down.push(packet{end: true})
	})
	l.down.deliver(l.closed)
	l.close()
	wg.Wait()
}

func copyOpaque(dst *pipe, src net.Conn) {
	buf := make([]byte, readBuffer)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			dst.push(packet{data: bytes.Clone(buf[:n])})
		}
		if err != nil {
			return
		}
	}
}

func (l *link) subscribed() bool { return l.talk != nil && l.talk.subscriptions.any.Load() }

func (l *link) stall(on bool) {
	l.up.stall(on)
	l.down.stall(on)
}

func (l *link) cut() {
	if !l.up.holding() {
		l.close()
		return
	}
	l.clientGone.Store(true)
	l.client.Close()
}

func (l *link) close() {
	l.closeOnce.Do(func() {
		l.clientGone.Store(true)
		close(l.closed)
		l.server.Close()
		l.client.Close()
	})
}
