package sim

import (
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim/store"
)

// A conn is one connection. This file has the client's end of it, which is a
// [net.Conn], and what happens on the way. The server's end is in session.go.
type conn struct {
	link              *Link
	name              string
	dialled           *Server // by its own address, as in a cluster; else nil
	server            *Server // nil until it has connected
	boot              int     // the run of the server that accepted it
	requests, replies *pipe
	instantHandshake  bool    // see dialsForPubSub
	unserved          Command // has arrived, and waits for a slow server; or nil
	session

	unsent   []byte // the start of a command
	unread   []byte
	readable chan struct{}
	deadline time.Time
	err      error // of reads and writes, once the client can know that it has ended

	moved    bool          // go-redis has closed it, for a new primary
	broken   bool          // nothing more gets through
	brokenAt time.Duration // if it was silenced
}

// Write implements [net.Conn]. It never blocks.
func (c *conn) Write(p []byte) (int, error) {
	w := c.link.world
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.err != nil {
		return 0, c.failure("write", c.err)
	}
	c.unsent = append(c.unsent, p...)
	for {
		command, rest := parseCommand(c.unsent)
		if command == nil {
			return len(p), nil
		}
		switch c.unsent = rest; {
		case command[0] == "hello" && c.instantHandshake:
			c.unread = hello.AppendRESP(c.unread)
		case command[0] == "client" && c.instantHandshake:
			c.unread = store.Status("OK").AppendRESP(c.unread)
		case command[0] == "subscribe":
			// After a reconnection go-redis names all its channels, in the order of a map.
			for _, channel := range slices.Sorted(slices.Values(command[1:])) {
				c.sendRequest(Command{"subscribe", channel})
			}
		default:
			c.sendRequest(command)
		}
	}
}

func (c *conn) sendRequest(command Command) {
	if c.broken {
		return
	}
	switch rule := c.applyRules(onRequest, command); rule.effect() {
	case effectLose:
		c.broken = true
		c.requests.send(nil, c.hangUp)
	case effectSilence:
		c.broken, c.brokenAt = true, c.link.world.Now()
	case effectFail:
		c.requests.send(nil, func() { c.refuse(command, store.Error(rule.action.text)) })
	default:
		c.requests.send(rule, func() { c.serve(command) })
	}
}

// sendReply follows a command that has run.
func (c *conn) sendReply(command Command, reply store.Reply) {
	switch rule := c.applyRules(onReply, command); rule.effect() {
	case effectLose:
		c.hangUp()
	case effectRepeat:
		c.repeat(command)
		c.push(nil, command, reply)
	case effectRepeatLater:
		rule.onRelease = append(rule.onRelease, func() { c.repeat(command) })
		c.push(nil, command, reply)
	default:
		c.push(rule, command, reply)
	}
}

func (c *conn) sendMessage(channel, payload string) {
	command := Command{"message", channel, payload}
	message := store.List(store.Text("message"), store.Text(channel), store.Text(payload))
	c.link.world.log(c.server.name, c.name+" is sent "+payload)
	switch rule := c.applyRules(onMessage, command); rule.effect() {
	case effectLose:
	case effectRepeatLater:
		rule.onRelease = append(rule.onRelease, func() { c.push(nil, command, message) })
		c.push(nil, command, message)
	default:
		c.push(rule, command, message)
	}
}

func (c *conn) push(rule *Rule, command Command, reply store.Reply) {
	if c.ended || c.brokenAt > 0 {
		return
	}
	var answer Answer
	if _, _, isScript := command.script(); reply.Kind != store.KindError && (isScript || command[0] == "info") {
		answer = c.server.describe(command)
	}
	c.replies.send(rule, func() {
		if c.err != nil {
			return
		}
		if answer.Server != nil {
			answer.At = c.link.world.Now()
			c.link.answers = append(c.link.answers, answer)
		} else if Hellos(command) {
			hello := c.server.hellos[command[2]]
			hello.At = c.link.world.Now()
			c.link.hellos = append(c.link.hellos, hello)
		}
		if _, before := c.link.answered[command[0]]; !before && reply.Kind != store.KindError {
			c.link.answered[command[0]] = c.link.world.Now()
		}
		c.unread = reply.AppendRESP(c.unread)
		c.wakeReader()
	})
}

// hangUp ends the connection from the server's side. What the server has sent
// before still arrives.
func (c *conn) hangUp() {
	c.endSession()
	c.requests.drop()
	c.broken = true
	c.replies.send(nil, func() { c.stop(syscall.ECONNRESET) })
}

// cut ends the connection at both ends at once.
func (c *conn) cut() {
	if c.server != nil {
		c.endSession()
		c.requests.drop()
		c.replies.packets = nil
		c.stop(syscall.ECONNRESET)
	}
}

func (c *conn) stop(err error) {
	if c.err == nil {
		c.err = err
		if c.brokenAt > 0 {
			c.link.noteTrouble(c.brokenAt, c.link.world.Now())
		}
	}
	c.wakeReader()
}

func (c *conn) wakeReader() {
	select {
	case c.readable <- struct{}{}:
	default:
	}
}

// Read implements [net.Conn].
func (c *conn) Read(p []byte) (int, error) {
	for {
		n, deadline, err := c.readNow(p)
		if n > 0 || err != nil {
			return n, err
		}
		if deadline.IsZero() {
			<-c.readable
			continue
		}
		timer := time.NewTimer(time.Until(deadline))
		select {
		case <-c.readable:
			timer.Stop()
		case <-timer.C:
		}
	}
}

func (c *conn) readNow(p []byte) (n int, deadline time.Time, err error) {
	c.link.world.mu.Lock()
	defer c.link.world.mu.Unlock()
	switch {
	case len(c.unread) > 0:
		n = copy(p, c.unread)
		c.unread = slices.Delete(c.unread, 0, n)
	case c.err != nil:
		err = c.failure("read", c.err)
	case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
		err = c.failure("read", os.ErrDeadlineExceeded)
	}
	return n, c.deadline, err
}

func (c *conn) failure(op string, err error) error {
	if err != net.ErrClosed || c.moved { //nolint:errorlint // it is one of this file's own, unwrapped
		c.link.noteTrouble(c.link.world.Now(), c.link.world.Now())
	}
	return &net.OpError{Op: op, Net: "tcp", Err: err}
}

// Close implements [net.Conn]. What was written before still lands.
func (c *conn) Close() error {
	w := c.link.world
	w.mu.Lock()
	defer w.mu.Unlock()
	c.stop(net.ErrClosed)
	c.requests.send(nil, c.endSession)
	return nil
}

// SetReadDeadline implements [net.Conn]. go-redis sets it only between reads.
func (c *conn) SetReadDeadline(t time.Time) error {
	c.link.world.mu.Lock()
	defer c.link.world.mu.Unlock()
	c.deadline = t
	return nil
}

// SetDeadline implements [net.Conn].
func (c *conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline implements [net.Conn].
func (c *conn) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr implements [net.Conn].
func (c *conn) LocalAddr() net.Addr { return &net.UnixAddr{Name: c.name} }

// RemoteAddr implements [net.Conn].
func (c *conn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.link.service.name} }
