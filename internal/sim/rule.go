package sim

import (
	"slices"
	"time"
)

// An Action is what a [Rule] does to the traffic that it matches. Actions on a
// reply pass over NOSCRIPT and other refusals, so they always meet a command
// that has run.
type Action struct {
	stage  stage
	effect effect
	delay  time.Duration
	text   string // of an error
}

type stage string

const (
	onRequest stage = "request"
	onReply   stage = "reply"
	onMessage stage = "message"
)

type effect string

const (
	effectCount       effect = "counted"
	effectDelay       effect = "delayed"
	effectHold        effect = "held"
	effectLose        effect = "lost"
	effectFail        effect = "failed"
	effectSilence     effect = "silenced"
	effectRepeat      effect = "repeated"
	effectRepeatLater effect = "to be repeated"
)

// Count changes nothing, and fires when the server has run the command. It
// leaves the command to other rules as well.
func Count() Action { return Action{stage: onReply, effect: effectCount} }

// LoseRequest resets the connection before the command reaches the server.
func LoseRequest() Action { return Action{stage: onRequest, effect: effectLose} }

// LoseReply lets the command run, and resets the connection in place of its reply.
func LoseReply() Action { return Action{stage: onReply, effect: effectLose} }

// LoseMessage drops a pub/sub message, and leaves the connection up.
func LoseMessage() Action { return Action{stage: onMessage, effect: effectLose} }

// HoldRequest keeps the command from the server until [Rule.Release]. It lands
// then even if the client has hung up.
func HoldRequest() Action { return Action{stage: onRequest, effect: effectHold} }

// HoldReply lets the command run, and keeps its reply until [Rule.Release].
func HoldReply() Action { return Action{stage: onReply, effect: effectHold} }

// HoldMessage keeps a pub/sub message until [Rule.Release].
func HoldMessage() Action { return Action{stage: onMessage, effect: effectHold} }

// DelayRequest makes the command land d late, even if the client has hung up.
func DelayRequest(d time.Duration) Action {
	return Action{stage: onRequest, effect: effectDelay, delay: d}
}

// DelayReply lets the command run, and delivers its reply d late.
func DelayReply(d time.Duration) Action { return Action{stage: onReply, effect: effectDelay, delay: d} }

// DelayMessage delivers a pub/sub message d late.
func DelayMessage(d time.Duration) Action {
	return Action{stage: onMessage, effect: effectDelay, delay: d}
}

// Repeat runs the command a second time before the client gets the first reply.
func Repeat() Action { return Action{stage: onReply, effect: effectRepeat} }

// RepeatLater runs the command a second time at [Rule.Release]. The client is
// not held up.
func RepeatLater() Action { return Action{stage: onReply, effect: effectRepeatLater} }

// RepeatMessage delivers a pub/sub message now, and again at [Rule.Release].
func RepeatMessage() Action { return Action{stage: onMessage, effect: effectRepeatLater} }

// Fail answers with an error, such as [Loading], without running the command.
func Fail(text string) Action { return Action{stage: onRequest, effect: effectFail, text: text} }

// Silence loses the command and all else on its connection, which stays open.
func Silence() Action { return Action{stage: onRequest, effect: effectSilence} }

// A Rule applies an [Action] to traffic on one [Link]. Where several match, the
// oldest applies.
type Rule struct {
	link   *Link
	match  Matcher
	action Action
	once   bool
	first  chan struct{}

	matched   []Command
	released  bool
	onRelease []func()
}

// Once applies action to the next command or message that matches.
func (l *Link) Once(match Matcher, action Action) *Rule { return l.addRule(match, action, true) }

// On applies action to every command or message that matches, until [Rule.Release].
func (l *Link) On(match Matcher, action Action) *Rule { return l.addRule(match, action, false) }

func (l *Link) addRule(match Matcher, action Action, once bool) *Rule {
	r := &Rule{link: l, match: match, action: action, once: once, first: make(chan struct{})}
	l.world.mu.Lock()
	defer l.world.mu.Unlock()
	l.rules = append(l.rules, r)
	return r
}

// Fired is closed when the rule first applies.
func (r *Rule) Fired() <-chan struct{} { return r.first }

// Matched returns what the rule has applied to so far.
func (r *Rule) Matched() []Command {
	return read(r.link.world, func() []Command { return slices.Clone(r.matched) })
}

// Times returns how often the rule has applied so far.
func (r *Rule) Times() int { return read(r.link.world, func() int { return len(r.matched) }) }

// Release ends the rule, and lets go of whatever it holds.
func (r *Rule) Release() {
	r.link.world.change(r.link.name, "ends a rule: "+r.action.String(), func() {
		r.released = true
		for _, do := range r.onRelease {
			do()
		}
		r.onRelease = nil
	})
}

// String says what the action does, as in "reply lost".
func (a Action) String() string { return string(a.stage) + " " + string(a.effect) }

// effect is empty on nil, which stands for no rule.
func (r *Rule) effect() effect {
	if r == nil {
		return ""
	}
	return r.action.effect
}

func (r *Rule) holds() bool { return r.effect() == effectHold && !r.released }

// applyRules returns the rule that changes the command's fate at this stage, or nil.
func (c *conn) applyRules(at stage, command Command) (applied *Rule) {
	l := c.link
	for _, r := range l.rules {
		counts, spent := r.action.effect == effectCount, r.released || r.once && len(r.matched) > 0
		if spent || r.action.stage != at || applied != nil && !counts || !r.match(command) {
			continue
		}
		if r.matched = append(r.matched, command); len(r.matched) == 1 {
			close(r.first)
		}
		if !counts {
			applied = r
			l.world.log(c.name, "** "+r.action.String()+": "+command.String())
			l.noteTrouble(l.world.Now(), l.world.Now()+r.action.delay)
		}
	}
	return applied
}
