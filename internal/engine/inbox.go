package engine

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/alarm"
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
	locks        map[uint64]*lockState // that have had a place, by series
	changed      time.Time             // when the subscription last began or ended
	linger       *alarm.Timer
	suspicion    *alarm.Timer // set while it waits to see whether any message comes
}

// A message is about one token: "grant <fence> <fences> <expiry> <replicated> <need>
// <owner>", or "poll <ms> <owner>".
type message struct {
	granted, replicated     bool
	fence, fences, expiryMs int64
	need                    string
	wait                    time.Duration
	owner                   string
}

// parseMessage leaves the owner empty if the payload is no message.
func parseMessage(payload string) message {
	number := func(word string) int64 {
		n, _ := strconv.ParseInt(word, 10, 64) // a grant with no time left is confirmed by a poll
		return n
	}
	if w := strings.SplitN(payload, " ", 7); len(w) == 7 && w[0] == "grant" {
		return message{granted: true, fence: number(w[1]), fences: number(w[2]), expiryMs: number(w[3]), replicated: w[4] != "0", need: w[5], owner: w[6]}
	}
	if w := strings.SplitN(payload, " ", 3); len(w) == 3 && w[0] == "poll" {
		return message{wait: time.Duration(number(w[1])) * time.Millisecond, owner: w[2]}
	}
	return message{}
}

func (c *Client) receive(payload string) {
	m := parseMessage(payload)
	series, serial, ours := c.parseOwner(m.owner)
	if !ours {
		return
	}
	c.soon(func() {
		if c.inbox.suspicion != nil {
			c.clock.Stop(c.inbox.suspicion)
			c.inbox.suspicion = nil
		}
		l := c.inbox.locks[series]
		if l != nil {
			l.noteMessage()
		}
		if r := c.requests[serial]; r != nil {
			r.onMessage(m)
		} else if l != nil && m.granted {
			l.releaseOrphan(m.owner, m.need)
		}
	})
}

// releaseOrphan frees a grant to one of this client's tokens that no request has any
// more. A failover can bring back a place whose removal was not replicated.
func (l *lockState) releaseOrphan(holder, need string) {
	c := l.client
	if series, serial, ours := c.parseOwner(holder); ours && series != 0 && c.requests[serial] == nil && c.state == open {
		l.storedToken(holder, need).release(time.Time{}, Done)
	}
}

func (c *Client) joinInbox(l *lockState) {
	in := &c.inbox
	if in.subscription == nil {
		in.locks = map[uint64]*lockState{}
		in.subscription = c.Hub.Subscribe(c.Space.Channel("client", c.id), pubsub.Listener{Message: c.receive, Changed: c.pollAll})
	}
	in.locks[l.series] = l
}

func (c *Client) leaveInbox(l *lockState) {
	in := &c.inbox
	if in.locks[l.series] == nil {
		return
	}
	if delete(in.locks, l.series); len(in.locks) == 0 {
		c.clock.Stop(in.linger)
		in.linger = c.after(inboxLinger, func() {
			if len(in.locks) == 0 {
				in.close()
			}
		})
	}
}

func (in *inbox) close() {
	in.subscription.Close()
	in.subscription = nil
}

// pollAll follows every change of the subscription, since messages sent in a gap are lost.
func (c *Client) pollAll() {
	c.mu.Lock()
	defer c.unlock()
	c.inbox.changed = time.Now()
	for _, series := range slices.Sorted(maps.Keys(c.inbox.locks)) {
		c.inbox.locks[series].contention.poller.Within(0)
	}
}

// suspectInbox follows a poll that found a grant before its message did. If no
// message comes at all, the connection is to a server that no longer gets them.
func (c *Client) suspectInbox() {
	in := &c.inbox
	if in.suspicion != nil || !in.subscription.Live() {
		return
	}
	in.suspicion = c.after(messageLag, func() {
		if in.suspicion != nil && in.subscription.Live() {
			c.Hub.Reconnect()
		}
		in.suspicion = nil
	})
}
