package faultproxy

import (
	"strings"
	"time"
)

// Action is what a rule does to the commands that it matches.
//
// Actions on a reply (CutBeforeReply, HoldReply, DelayReply, Duplicate and
// DuplicateLater) fire only once the server has run the command. A NOSCRIPT,
// MOVED, ASK or TRYAGAIN reply passes untouched and does not use the rule up.
//
// A command suffers at most one action on its request and one on its reply: that
// of the oldest rule to match.
type Action struct {
	effect effect
	stage  stage
	delay  time.Duration
	reply  []byte
}

type stage int

const (
	onSight stage = iota // counting, which never competes with another rule
	onRequest
	onReply
	onMessage
)

type effect int

const (
	pass effect = iota // after the action's delay, if it has one
	hold
	cut
	fail
	stall
	drop
	duplicate
	duplicateLater
)

// CutBeforeRequest closes the connection instead of forwarding the command.
func CutBeforeRequest() Action { return Action{stage: onRequest, effect: cut} }

// CutBeforeReply lets the command run, and closes the connection in place of its
// reply. Earlier replies of a pipeline are delivered.
func CutBeforeReply() Action { return Action{stage: onReply, effect: cut} }

// HoldRequest keeps the command from the server until [Rule.Release], and then
// delivers it even if the client has hung up or been cut off. A held EVALSHA may
// meet NOSCRIPT: run the script once beforehand, or check [Rule.Replies].
func HoldRequest() Action { return Action{stage: onRequest, effect: hold} }

// HoldReply lets the command run, and keeps its reply until [Rule.Release].
func HoldReply() Action { return Action{stage: onReply, effect: hold} }

// DelayRequest forwards the command d late.
func DelayRequest(d time.Duration) Action { return Action{stage: onRequest, delay: d} }

// DelayReply lets the command run, and delivers its reply d late.
func DelayReply(d time.Duration) Action { return Action{stage: onReply, delay: d} }

// Duplicate runs the command a second time before the client gets the first
// reply. The copy goes over a connection of its own, with the same user and
// database, and its reply goes to [Rule.Replies].
func Duplicate() Action { return Action{stage: onReply, effect: duplicate} }

// DuplicateLater is [Duplicate] with the copy kept until [Rule.Release]. The
// client is not held up.
func DuplicateLater() Action { return Action{stage: onReply, effect: duplicateLater} }

// Fail answers with an error such as "LOADING Redis is loading", in the
// command's place in the pipeline. The server never sees the command.
func Fail(message string) Action {
	line := strings.NewReplacer("\r", " ", "\n", " ").Replace(message)
	return Action{stage: onRequest, effect: fail, reply: []byte("-" + line + "\r\n")}
}

// BlackHoleConn silences the connection that sent the command, from that command
// on and until [Proxy.Heal].
func BlackHoleConn() Action { return Action{stage: onRequest, effect: stall} }

// DropMessage discards pub/sub messages on their way to the subscriber.
// Confirmations and pongs still arrive.
func DropMessage() Action { return Action{stage: onMessage, effect: drop} }

// HoldMessage keeps pub/sub messages from the subscriber until [Rule.Release].
func HoldMessage() Action { return Action{stage: onMessage, effect: hold} }
