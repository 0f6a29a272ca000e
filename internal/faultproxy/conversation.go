package faultproxy

import (
	"bufio"
	"context"
	"slices"
	"sync"
)

// conversation pairs the requests of a link with their replies, and applies the
// rules to both.
type conversation struct {
	*link
	subscriptions subscriptions
	handshake     [][]byte // HELLO, AUTH and SELECT so far; readRequests owns it

	mu    sync.Mutex // guards calls, and keeps injected replies in their place
	calls []*call    // unanswered, oldest first
}

type call struct {
	Command
	raw         []byte
	handshake   [][]byte
	requestRule *Rule   // claimed
	replyRules  []*Rule // matched, and claimed only when the reply comes
	confirmed   int     // confirmations so far, for the (un)subscribe family
}

func (c *conversation) readRequests() {
	r := bufio.NewReaderSize(c.client, readBuffer)
	for {
		f, err := readFrame(r)
		if err != nil || !c.request(f) {
			return
		}
	}
}

// request reports whether the connection goes on.
func (c *conversation) request(f frame) bool {
	cmd := f.command(c.addr)
	for _, counter := range c.proxy.matching(onSight, cmd) {
		if counter.claim() {
			counter.fire(cmd)
		}
	}
	rule := claimFirst(c.proxy.matching(onRequest, cmd))
	effect := pass
	if rule != nil {
		effect = rule.action.effect
	}
	if effect == stall {
		c.stall(true)
	}
	// A hold is announced once it is in place, so that a Cut that follows Wait
	// spares it. Anything else is counted before the client can see its effect.
	if effect == hold {
		defer rule.fire(cmd)
	} else if rule != nil {
		rule.fire(cmd)
	}

	next := &call{
		Command: cmd, raw: f.raw, handshake: c.handshake,
		requestRule: rule, replyRules: c.proxy.matching(onReply, cmd),
	}
	c.mu.Lock()
	c.calls = append(c.calls, next)
	c.sendInjected()
	c.mu.Unlock()

	if effect == fail || effect == cut {
		return effect == fail
	}
	if cmd.Name == "hello" || cmd.Name == "auth" || cmd.Name == "select" {
		c.handshake = append(slices.Clip(c.handshake), f.raw)
	}
	c.up.push(rule.wrap(f.raw))
	return true
}

// sendInjected answers the failed calls whose turn has come. mu must be held.
func (c *conversation) sendInjected() {
	for len(c.calls) > 0 {
		rule := c.calls[0].requestRule
		if rule == nil || rule.action.effect != fail {
			return
		}
		c.down.push(packet{data: rule.action.reply})
		c.pop(rule.action.reply)
	}
}

// pop retires the oldest call. mu must be held.
func (c *conversation) pop(reply []byte) {
	if rule := c.calls[0].requestRule; rule != nil {
		rule.answered(reply)
	}
	c.calls[0] = nil
	c.calls = c.calls[1:]
}

// abandon retires the calls that a closed link leaves unanswered.
func (c *conversation) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.calls) > 0 {
		c.pop(nil)
	}
}

func (c *conversation) readReplies() {
	r := bufio.NewReaderSize(c.server, readBuffer)
	for {
		f, err := readFrame(r)
		if err != nil {
			return
		}
		c.receive(f)
	}
}

func (c *conversation) receive(f frame) {
	oldest := &call{}
	c.mu.Lock()
	awaited := len(c.calls) > 0
	if awaited {
		oldest = c.calls[0]
	}
	c.mu.Unlock()

	last := true
	if c.subscriptions.isPush(f, oldest.Name) {
		push := f.command(c.addr)
		if isMessage(push.Name) {
			c.message(push, f)
			return
		}
		if subscribeCommand[push.Name] != "" && len(push.Args) > 0 {
			// One confirmation comes for each channel named, or else for each left.
			left := c.subscriptions.confirm(push)
			last = oldest.confirmed+1 == len(oldest.Args) || (len(oldest.Args) == 0 && left == 0)
		}
		if awaited = push.Name == oldest.Name; awaited {
			oldest.confirmed++
		}
	}
	if !awaited {
		c.down.push(packet{data: f.raw})
		return
	}
	c.reply(oldest, f)
	if last {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pop(f.raw)
		c.sendInjected()
	}
}

func (c *conversation) message(m Command, f frame) {
	rule := claimFirst(c.proxy.matching(onMessage, m))
	if rule != nil {
		// Counted first, so that a subscriber that has the next message sees it.
		rule.fire(m)
		if rule.action.effect == drop {
			return
		}
	}
	c.down.push(rule.wrap(f.raw))
}

func (c *conversation) reply(to *call, f frame) {
	var rule *Rule
	if !didNotRun(f) {
		rule = claimFirst(to.replyRules)
	}
	to.replyRules = nil // A command with several confirmations fires once.
	pk := rule.wrap(f.raw)
	if rule != nil {
		rule.fire(to.Command)
		switch rule.action.effect {
		case duplicate:
			rule.answered(c.replay(to))
		case duplicateLater:
			c.proxy.running.Go(func() {
				select {
				case <-rule.released:
				case <-c.proxy.ctx.Done():
				}
				rule.answered(c.replay(to))
			})
		default:
			pk.end = rule.action.effect == cut
			rule.answered(f.raw)
		}
	}
	c.down.push(pk)
}

// replay runs a call again on a new connection. It returns nil if that fails.
func (c *conversation) replay(again *call) []byte {
	conn, err := dial(c.proxy.ctx, c.addr)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(c.proxy.ctx, func() { conn.Close() })()

	r := bufio.NewReader(conn)
	var reply frame
	for _, request := range append(slices.Clip(again.handshake), again.raw) {
		if _, err := conn.Write(request); err != nil {
			return nil
		}
		if reply, err = readFrame(r); err != nil {
			return nil
		}
	}
	return reply.raw
}
