package engine

import (
	"strconv"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/pubsub"
)

const (
	// inboxLinger keeps the subscription between bursts of contention.
	inboxLinger = 5 * time.Second
	// messageLag is how long a message may trail the poll that found its grant.
	messageLag = 500 * time.Millisecond
)

// The inbox is the client's own channel, on which scripts tell it of grants.
type inbox struct {
	subscription *pubsub.Subscription
	lines        map[uint64]*line // that have had a place, by id
	linger       *time.Timer
	heard        uint64 // messages so far
	suspected    bool
}

// A notice is a message about one token: "grant <fence> <span> <expiry> <replicated>
// <need> <owner>", or "poll <ms> <owner>".
type notice struct {
	granted, replicated   bool
	fence, span, expiryMs int64
	need                  string
	wait                  time.Duration
	owner                 string
}

func parseNotice(payload string) (n notice, ok bool) {
	ok = true
	word := func() (w string) {
		w, payload, _ = strings.Cut(payload, " ")
		return w
	}
	number := func() int64 {
		value, err := strconv.ParseInt(word(), 10, 64)
		ok = ok && err == nil
		return value
	}
	switch word() {
	case "grant":
		n = notice{granted: true, fence: number(), span: number(), expiryMs: number(), replicated: number() != 0, need: word()}
	case "poll":
		n.wait = time.Duration(number()) * time.Millisecond
	default:
		return n, false
	}
	n.owner = payload
	return n, ok
}

// parseOwner undoes mint, and fails on what another client made.
func (c *Client) parseOwner(owner string) (line, serial uint64, ok bool) {
	token, ours := strings.CutPrefix(owner, c.id)
	if !ours {
		return 0, 0, false
	}
	token, _, _ = strings.Cut(strings.TrimPrefix(token, ":"), "@")
	lineText, serialText, _ := strings.Cut(token, ".")
	line, lineErr := strconv.ParseUint(lineText, 10, 64)
	serial, serialErr := strconv.ParseUint(serialText, 10, 64)
	return line, serial, lineErr == nil && serialErr == nil
}

func (c *Client) joinInbox(l *line) {
	in := &c.inbox
	if in.subscription == nil {
		in.lines = map[uint64]*line{}
		in.subscription = c.Hub.Subscribe(c.Space.Channel("client", c.id), pubsub.Listener{Message: c.receive, Changed: c.pollAll})
	}
	in.lines[l.id] = l
}

func (c *Client) leaveInbox(l *line) {
	in := &c.inbox
	if delete(in.lines, l.id); len(in.lines) > 0 || c.closed {
		return
	}
	if in.linger != nil {
		in.linger.Reset(inboxLinger)
		return
	}
	in.linger = c.after(inboxLinger, func() {
		if len(in.lines) == 0 {
			in.close()
		}
	})
}

func (in *inbox) close() {
	in.subscription.Close()
	in.subscription = nil
	if in.linger != nil {
		in.linger.Stop()
	}
}

// pollAll follows every change of the subscription, since messages sent in a gap are lost.
func (c *Client) pollAll() {
	c.mu.Lock()
	defer c.unlock()
	for _, l := range c.inbox.lines {
		l.pollIn(0)
	}
}

func (c *Client) receive(payload string) {
	n, ok := parseNotice(payload)
	lineID, serial, ours := c.parseOwner(n.owner)
	if !ok || !ours {
		return
	}
	c.mu.Lock()
	defer c.unlock()
	c.inbox.heard++
	if k := c.claims[serial]; k != nil {
		k.notify(n)
	} else if l := c.inbox.lines[lineID]; l != nil && n.granted {
		c.disown(l, n.owner, n.need)
	}
}

// disown releases a grant to one of this client's tokens that no claim has any
// more. A failover can bring back a place whose removal was not replicated.
func (c *Client) disown(l *line, holder, need string) {
	lineID, serial, ours := c.parseOwner(holder)
	if !ours || lineID == 0 || c.claims[serial] != nil || c.closed {
		return
	}
	if need == "" {
		need = l.watch.queue.Front().Value.(*party).spec.Need
	}
	(&release{token: &Token{site: &l.site, owner: holder, need: need, placed: true}}).start()
}

// suspectInbox follows a poll that found a grant before its message did. If no
// message comes at all, the connection is to a server that no longer gets them.
func (c *Client) suspectInbox() {
	in := &c.inbox
	if in.suspected || !in.subscription.Live() {
		return
	}
	in.suspected = true
	heard := in.heard
	c.after(messageLag, func() {
		if in.suspected = false; in.heard == heard && in.subscription.Live() {
			c.Hub.Reconnect()
		}
	})
}
