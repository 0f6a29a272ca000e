package faultproxy

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
)

// maxRecords bounds the memory of a rule that stays in place under load.
const maxRecords = 10_000

// Rule is a fault in force, and the record of what it did.
type Rule struct {
	proxy    *Proxy
	matcher  Matcher
	action   Action
	released chan struct{}
	release  sync.Once

	mu         sync.Mutex // guards what follows
	left       int
	fired      int
	unanswered int
	commands   []Command
	replies    []Reply
	changed    chan struct{} // nil unless somebody waits
}

// Reply is a reply as RESP text, such as ":1\r\n". It is empty if the connection
// ended first.
type Reply string

// Failed reports whether the reply is an error or never came.
func (r Reply) Failed() bool { return r == "" || r[0] == '-' || r[0] == '!' }

// On applies action to every command that m matches, until the rule is removed.
func (p *Proxy) On(m Matcher, action Action) *Rule { return p.Next(math.MaxInt, m, action) }

// Once applies action to the next command that m matches.
func (p *Proxy) Once(m Matcher, action Action) *Rule { return p.Next(1, m, action) }

// Count returns a rule that only watches. Its Fired is the number of matching
// commands that clients send from now on, whatever other rules do to them.
func (p *Proxy) Count(m Matcher) *Rule { return p.On(m, Action{}) }

// Next applies action to the next n commands that m matches.
func (p *Proxy) Next(n int, m Matcher, action Action) *Rule {
	if p.opaque {
		panic("faultproxy: an opaque proxy cannot apply rules; use Start")
	}
	r := &Rule{proxy: p, matcher: m, action: action, left: n, released: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	rules := append(slices.Clone(*p.rules.Load()), r)
	p.rules.Store(&rules)
	return r
}

// Remove stops the rule from firing again. What it holds stays held.
func (r *Rule) Remove() {
	r.mu.Lock()
	r.left = 0
	r.mu.Unlock()

	p := r.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	rules := slices.DeleteFunc(slices.Clone(*p.rules.Load()), func(other *Rule) bool { return other == r })
	p.rules.Store(&rules)
}

// Release removes the rule and sends on all that it holds. It does not wait for
// the delivery; [Rule.Replies] does.
func (r *Rule) Release() {
	r.Remove()
	r.release.Do(func() { close(r.released) })
}

// Fired is the number of times that the rule has fired.
func (r *Rule) Fired() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fired
}

// Commands returns what the rule has fired on, up to the first 10,000.
func (r *Rule) Commands() []Command {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.commands)
}

// Wait returns once the rule has fired, or with an error when ctx ends.
func (r *Rule) Wait(ctx context.Context) error { return r.WaitN(ctx, 1) }

// WaitN returns once the rule has fired n times, or with an error when ctx ends.
func (r *Rule) WaitN(ctx context.Context, n int) error {
	if err := r.await(ctx, func() bool { return r.fired >= n }); err != nil {
		return fmt.Errorf("faultproxy: rule fired %d of %d times: %w", r.Fired(), n, err)
	}
	return nil
}

// Replies waits until every command that the rule has fired on is answered, and
// returns the first 10,000 answers, whether or not the client got them. For a
// duplicate they are the answers to the copies. Release a rule that holds
// requests or copies first. Rules that count or act on messages have no replies.
func (r *Rule) Replies(ctx context.Context) ([]Reply, error) {
	if err := r.await(ctx, func() bool { return r.unanswered == 0 }); err != nil {
		return nil, fmt.Errorf("faultproxy: commands are still unanswered: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.replies), nil
}

// await calls done with mu held, after each change, until it is true.
func (r *Rule) await(ctx context.Context, done func() bool) error {
	for {
		r.mu.Lock()
		if done() {
			r.mu.Unlock()
			return nil
		}
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *Rule) notify() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// claim takes one of the rule's uses. The caller must go on to call fire and,
// for an action on a request or a reply, answered.
func (r *Rule) claim() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left <= 0 {
		return false
	}
	r.left--
	if r.action.stage == onRequest || r.action.stage == onReply {
		r.unanswered++
	}
	return true
}

func (r *Rule) fire(c Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fired++
	if len(r.commands) < maxRecords {
		r.commands = append(r.commands, c)
	}
	r.notify()
}

func (r *Rule) answered(reply []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unanswered--
	if len(r.replies) < maxRecords {
		r.replies = append(r.replies, Reply(reply))
	}
	r.notify()
}

// matching returns the rules of one stage that match c, oldest first.
func (p *Proxy) matching(s stage, c Command) []*Rule {
	var found []*Rule
	for _, r := range *p.rules.Load() {
		if r.action.stage == s && r.matcher(c) {
			found = append(found, r)
		}
	}
	return found
}

func claimFirst(rules []*Rule) *Rule {
	for _, r := range rules {
		if r.claim() {
			return r
		}
	}
	return nil
}

// wrap returns data as the rule wants it sent. A nil rule changes nothing.
func (r *Rule) wrap(data []byte) packet {
	if r == nil {
		return packet{data: data}
	}
	pk := packet{data: data, delay: r.action.delay}
	if r.action.effect == hold {
		pk.gate = r.released
	}
	return pk
}

// didNotRun reports whether the server turned the command away unexecuted, in
// one of the ways to which a client responds by sending it again.
func didNotRun(reply frame) bool {
	if reply.kind() != '-' {
		return false
	}
	code, _, _ := strings.Cut(string(reply.raw[1:]), " ")
	return slices.Contains([]string{"NOSCRIPT", "MOVED", "ASK", "TRYAGAIN"}, code)
}
