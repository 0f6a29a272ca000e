package faultproxy

import (
	"slices"
	"strings"
)

// Command is a request from a client. To [DropMessage] and [HoldMessage] it is a
// pub/sub message instead: Name is "message", "smessage" or "pmessage", and Args
// ends with the channel and the payload.
type Command struct {
	Name   string   // in lower case
	Args   []string // what follows the name; not to be modified
	Server string   // the address of the server at the other end
}

// Matcher selects commands. It may be called from several goroutines at once.
type Matcher func(Command) bool

// And matches what both m and other match.
func (m Matcher) And(other Matcher) Matcher {
	return func(c Command) bool { return m(c) && other(c) }
}

// Any matches everything, a new connection's handshake included.
func Any() Matcher { return func(Command) bool { return true } }

// Named matches commands with one of the given names, in any case.
func Named(names ...string) Matcher {
	return func(c Command) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c.Name) })
	}
}

// Mentions matches commands with an argument that contains text.
func Mentions(text string) Matcher {
	return func(c Command) bool {
		return slices.ContainsFunc(c.Args, func(arg string) bool { return strings.Contains(arg, text) })
	}
}

// HasArg matches commands with an argument that is exactly arg.
func HasArg(arg string) Matcher {
	return func(c Command) bool { return slices.Contains(c.Args, arg) }
}

// To matches commands sent to the server at addr.
func To(addr string) Matcher { return func(c Command) bool { return c.Server == addr } }

// Script matches EVAL, EVALSHA and their read-only forms when each of the texts
// is part of some key or argument. The script's own source and digest are not
// searched, so a call matches in both forms or in neither.
func Script(texts ...string) Matcher {
	m := Any()
	for _, text := range texts {
		m = m.And(Mentions(text))
	}
	return Named("eval", "evalsha", "eval_ro", "evalsha_ro").And(func(c Command) bool {
		c.Args = c.Args[min(2, len(c.Args)):]
		return m(c)
	})
}

// Subscribe matches SUBSCRIBE, SSUBSCRIBE and PSUBSCRIBE.
func Subscribe() Matcher { return Named("subscribe", "ssubscribe", "psubscribe") }
