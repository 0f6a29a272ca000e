// Package rules has the Lua of every kind of lock.
//
// A rule says who may enter, how that is recorded and how it is removed, in the
// functions that entry.lua and prelude.lua list. The queue, the fences and the
// verbs are the same for all. docs/protocol.md describes what is stored.
package rules

import (
	"embed"
	"time"

	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// A Rule is a kind of lock.
type Rule struct {
	Kind   string
	Script *transport.Script
	// Queue and Extra are its helper keys. Extra may be empty.
	Queue, Extra keys.Role
	// RenewsExtra says that a renewal touches the extra key.
	RenewsExtra bool
	// Channel is the stem of the channel on which Redisson announces a release.
	Channel string
	// PassesLocally makes one client's callers share a place in the queue, and pass
	// the lock among themselves.
	PassesLocally bool
}

var exclusive = script("rlock_free.lua", "rlock.lua")

// The kinds of lock. A redlock is an RLock on each of its servers.
var (
	RLock = &Rule{Kind: "rlock", Script: exclusive, Queue: "queue", Channel: "redisson_lock__channel", PassesLocally: true}
	// FairLock has no channel, since Redisson's fair lock tells only its own waiters of a release.
	FairLock = &Rule{Kind: "fairlock", Script: exclusive, Queue: "queue"}
	RWLock   = &Rule{
		Kind: "rwlock", Script: script("", "rwlock.lua"),
		Queue: "rwqueue", Extra: "readers", RenewsExtra: true, Channel: "redisson_rwlock",
	}
	Semaphore = &Rule{Kind: "semaphore", Script: script("", "semaphore.lua"), Queue: "semqueue", Extra: "permits"}
)

// A need is what a caller asks of a rule. A semaphore's is "<weight>/<permits>".
const (
	NeedOne   = "one"
	NeedTurn  = "turn" // an rlock, with a fence for each hold of a turn
	NeedFair  = "fair"
	NeedRead  = "read"
	NeedWrite = "write"
)

// WriterSuffix ends the hash field of an rwlock's writer, as in Redisson.
const WriterSuffix = ":write"

// ReadTrust is the longest that one confirmation of a read is relied on, whatever
// its lease. A Redisson reader's renewal can cut the hash's expiry to this.
const ReadTrust = 30 * time.Second

//go:embed *.lua
var files embed.FS

// script puts the files together as entry.lua describes. The first may be empty.
func script(whenFree, rule string) *transport.Script {
	return transport.NewScript(lua("entry.lua"), lua(whenFree), lua("free.lua"),
		"function load()", lua("prelude.lua"), lua(rule), lua("queue.lua"), lua("pages.lua"), lua("verbs.lua"), "return verbs end")
}

func lua(name string) string {
	text, _ := files.ReadFile(name) // a wrong name fails every test of the rule
	return string(text)
}
