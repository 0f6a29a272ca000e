package engine

import (
	_ "embed"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/transport"
)

var (
	//go:embed entry.lua
	entryLua string
	//go:embed quick.lua
	quickLua string
	//go:embed prelude.lua
	preludeLua string
	//go:embed queue.lua
	queueLua string
	//go:embed verbs.lua
	verbsLua string
)

// restOfRule ends the first part of a rule that has one.
const restOfRule = "-- The rest is built on first use."

// NewScript builds a lock's script around the Lua of its rule, which defines
// the functions that entry.lua and prelude.lua list.
func NewScript(rule string) *transport.Script {
	first, rest, parted := strings.Cut(rule, restOfRule)
	if !parted {
		first, rest = "", rule
	}
	return transport.NewScript(entryLua, first, quickLua,
		"function load()", preludeLua, rest, queueLua, verbsLua, "return verbs end")
}

// A Rule is a kind of lock.
type Rule struct {
	Kind   string
	Script *transport.Script
	// Queue and Extra are the roles of its helper keys. Extra may be empty.
	Queue, Extra string
	// ExtraOnRenewal says that a renewal touches the extra key.
	ExtraOnRenewal bool
	// Channel is the stem of the channel on which Redisson announces a release.
	Channel string
	// Cohort makes one client's callers share a place and pass the lock among themselves.
	Cohort bool
	// MarksWriter says that the hash field of an exclusive holder ends in [WriterMark].
	MarksWriter bool
	// SharedNeed is the need of an exclusive holder that has downgraded.
	SharedNeed string
	// SharedTrust, if set, is the longest that one confirmation of a shared
	// grant is relied on, whatever its lease.
	SharedTrust time.Duration
}

// WriterMark is Redisson's suffix for a writer's field.
const WriterMark = ":write"

// Access is how a hold stands to the others of its lock.
type Access uint8

// The kinds of access. A Permit does not re-enter.
const (
	Exclusive Access = iota
	Shared
	Permit
)

// A Spec is one way to take one lock on one client. It is a [Target].
type Spec struct {
	Client *Client
	Rule   *Rule
	Name   string
	Access Access
	// Need is what the rule's Lua is asked for. It has no white space.
	Need string
	// Weight and Permits are those of a Permit.
	Weight, Permits int
	// Err is set if the lock was constructed from bad arguments.
	Err error
}

// Describe implements [Target].
func (s *Spec) Describe() Description {
	d := Description{ID: ID{Kind: s.Rule.Kind, Name: s.Name}, Access: s.Access, Marked: s.Rule.MarksWriter && s.Access == Exclusive, Err: s.Err}
	if s.Client == nil {
		d.Err = Invalid("the client is nil")
		return d
	}
	d.Scope, d.TTL, d.Prefix = s.Client.id, s.Client.TTL, string(s.Client.Space)
	if err := keys.ValidateName(s.Name); err != nil {
		d.Err = Invalid(err.Error())
	}
	return d
}

// Clients implements [Target].
func (s *Spec) Clients() []*Client { return []*Client{s.Client} }

// Weighing returns the same Permit with another weight. Whether that is above
// the limit is for Redis to say, since a stored limit replaces Permits.
func (s Spec) Weighing(weight int) *Spec {
	s.Weight, s.Need = weight, strconv.Itoa(weight)+"/"+strconv.Itoa(s.Permits)
	if s.Err == nil && (weight < 1 || weight > math.MaxInt32) {
		s.Err = Invalid(fmt.Sprintf("a weight of %d is outside 1 to the permits", weight))
	}
	return &s
}
