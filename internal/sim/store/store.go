// Package store is the data of a simulated Redis server: the commands that
// keyhold's scripts use, and the Lua that runs them. It has no clock and does
// no I/O, so the same commands at the same times always leave the same data.
package store

import (
	"maps"
	"slices"
	"strconv"
	"time"
)

// A Store is one server's keys. It is not safe for concurrent use.
type Store struct {
	keys    map[string]*value
	nowMs   int64 // the time of the command being run
	changes int
}

type valueType uint8

const (
	anyType valueType = iota
	stringType
	hashType
	sortedSetType
)

type value struct {
	valueType
	expiryMs int64 // 0 if it never expires
	text     string
	fields   []field  // in the order of their creation, as in a small Redis hash
	members  []member // by score, then by name
}

// A command is given the value of its first key, or an empty one if there is none.
type command struct {
	run     func(s *Store, v *value, args []string) Reply
	on      valueType
	minArgs int // after the first key
	writes  bool
}

var commands = map[string]command{
	"exists":           {run: (*Store).exists},
	"del":              {run: (*Store).del, writes: true},
	"pttl":             {run: (*Store).pttl},
	"pexpire":          {run: (*Store).pexpire, minArgs: 1, writes: true},
	"get":              {run: (*Store).get, on: stringType},
	"set":              {run: (*Store).set, minArgs: 1, writes: true},
	"hset":             {run: (*Store).hset, on: hashType, minArgs: 2, writes: true},
	"hsetnx":           {run: (*Store).hsetnx, on: hashType, minArgs: 2, writes: true},
	"hdel":             {run: (*Store).hdel, on: hashType, minArgs: 1, writes: true},
	"hget":             {run: (*Store).hget, on: hashType, minArgs: 1},
	"hmget":            {run: (*Store).hmget, on: hashType, minArgs: 1},
	"hexists":          {run: (*Store).hexists, on: hashType, minArgs: 1},
	"hkeys":            {run: (*Store).hkeys, on: hashType},
	"hlen":             {run: (*Store).hlen, on: hashType},
	"zadd":             {run: (*Store).zadd, on: sortedSetType, minArgs: 2, writes: true},
	"zincrby":          {run: (*Store).zincrby, on: sortedSetType, minArgs: 2, writes: true},
	"zrem":             {run: (*Store).zrem, on: sortedSetType, minArgs: 1, writes: true},
	"zremrangebyscore": {run: (*Store).zremrangebyscore, on: sortedSetType, minArgs: 2, writes: true},
	"zscore":           {run: (*Store).zscore, on: sortedSetType, minArgs: 1},
	"zrange":           {run: (*Store).zrange, on: sortedSetType, minArgs: 2},
	"zrangebyscore":    {run: (*Store).zrangebyscore, on: sortedSetType, minArgs: 2},
}

var (
	errWrongType = Error("WRONGTYPE Operation against a key holding the wrong kind of value")
	errArguments = Error("ERR wrong number of arguments")
	errSyntax    = Error("ERR syntax error")
	errInteger   = Error("ERR value is not an integer or out of range")
	errFloat     = Error("ERR value is not a valid float")
)

// New returns an empty Store.
func New() *Store { return &Store{keys: map[string]*value{}} }

// Writes reports whether a replica refuses the command of that name.
func Writes(name string) bool { return commands[name].writes }

// Do runs a command, whose name and options are in lower case, at the given
// time. It reports whether replicas need to run it too.
func (s *Store) Do(now time.Time, args ...string) (reply Reply, changed bool) {
	c, known := commands[args[0]]
	if !known {
		return Error("ERR unknown command '" + args[0] + "'"), false
	}
	if len(args) < 2+c.minArgs {
		return errArguments, false
	}
	s.nowMs, s.changes = now.UnixMilli(), 0
	v := s.find(args[1])
	if v == nil {
		v = &value{}
	} else if c.on != anyType && c.on != v.valueType {
		return errWrongType, false
	}
	reply = c.run(s, v, args[1:])
	if s.changes > 0 && c.on != anyType {
		// A hash or a sorted set exists for as long as it has something in it.
		v.valueType, s.keys[args[1]] = c.on, v
		if len(v.fields)+len(v.members) == 0 {
			delete(s.keys, args[1])
		}
	}
	return reply, s.changes > 0
}

// Keys returns the keys that exist at the given time, sorted.
func (s *Store) Keys(now time.Time) []string {
	s.nowMs = now.UnixMilli()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.keys)), func(key string) bool { return s.find(key) == nil })
}

// Clone returns a copy that shares nothing with s.
func (s *Store) Clone() *Store {
	clone := New()
	for key, v := range s.keys {
		copied := *v
		copied.fields, copied.members = slices.Clone(v.fields), slices.Clone(v.members)
		clone.keys[key] = &copied
	}
	return clone
}

// find leaves an expired key in place, since a replica may yet be sent an
// earlier command that prolongs it.
func (s *Store) find(key string) *value {
	v := s.keys[key]
	if v == nil || v.expiryMs != 0 && v.expiryMs < s.nowMs {
		return nil
	}
	return v
}

func (s *Store) exists(_ *value, keys []string) Reply {
	found := 0
	for _, key := range keys {
		if s.find(key) != nil {
			found++
		}
	}
	return Int(found)
}

func (s *Store) del(_ *value, keys []string) Reply {
	for _, key := range keys {
		if s.find(key) != nil {
			delete(s.keys, key)
			s.changes++
		}
	}
	return Int(s.changes)
}

func (s *Store) pttl(v *value, _ []string) Reply {
	switch {
	case v.valueType == anyType:
		return Int(-2)
	case v.expiryMs == 0:
		return Int(-1)
	}
	return Int(v.expiryMs - s.nowMs)
}

func (s *Store) pexpire(v *value, args []string) Reply {
	ms, err := strconv.ParseInt(args[1], 10, 64)
	switch {
	case err != nil:
		return errInteger
	case ms <= 0 || v.valueType == anyType:
		return s.del(v, args[:1])
	}
	v.expiryMs = s.nowMs + ms
	s.changes++
	return Int(1)
}

func (s *Store) get(v *value, _ []string) Reply {
	if v.valueType == anyType {
		return Reply{}
	}
	return Text(v.text)
}

func (s *Store) set(old *value, args []string) Reply {
	v, reply := &value{valueType: stringType, text: args[1]}, Status("OK")
	for options := args[2:]; len(options) > 0; options = options[1:] {
		switch {
		case options[0] == "get" && old.valueType > stringType:
			return errWrongType
		case options[0] == "get":
			reply = s.get(old, nil)
		case options[0] == "px" && len(options) > 1:
			options = options[1:]
			ms, err := strconv.ParseInt(options[0], 10, 64)
			if err != nil || ms <= 0 {
				return Error("ERR invalid expire time in 'set' command")
			}
			v.expiryMs = s.nowMs + ms
		default:
			return errSyntax
		}
	}
	s.keys[args[0]] = v
	s.changes++
	return reply
}
