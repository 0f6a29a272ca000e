package store

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

type member struct {
	name  string
	score float64
}

func (v *value) memberIndex(name string) int {
	return slices.IndexFunc(v.members, func(m member) bool { return m.name == name })
}

// place adds m, or moves it to its new score.
func (s *Store) place(v *value, m member) {
	if i := v.memberIndex(m.name); i >= 0 {
		v.members = slices.Delete(v.members, i, i+1)
	}
	i, _ := slices.BinarySearchFunc(v.members, m, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.name, b.name))
	})
	v.members = slices.Insert(v.members, i, m)
	s.changes++
}

// zadd takes one member, which is all that the scripts ever give it.
func (s *Store) zadd(v *value, args []string) Reply {
	options, name := args[1:len(args)-2], args[len(args)-1]
	if slices.ContainsFunc(options, func(o string) bool { return o != "xx" && o != "gt" && o != "ch" }) {
		return errSyntax
	}
	score, err := strconv.ParseFloat(args[len(args)-2], 64)
	if err != nil {
		return errFloat
	}
	i := v.memberIndex(name)
	switch {
	case i < 0 && slices.Contains(options, "xx"):
		return Int(0)
	case i >= 0 && (score == v.members[i].score || score < v.members[i].score && slices.Contains(options, "gt")):
		return Int(0)
	}
	s.place(v, member{name, score})
	return boolean(i < 0 || slices.Contains(options, "ch"))
}

func (s *Store) zincrby(v *value, args []string) Reply {
	score, err := strconv.ParseFloat(args[1], 64)
	if err != nil {
		return errFloat
	}
	if i := v.memberIndex(args[2]); i >= 0 {
		score += v.members[i].score
	}
	s.place(v, member{args[2], score})
	return Text(formatNumber(score))
}

func (s *Store) zrem(v *value, args []string) Reply {
	before := len(v.members)
	v.members = slices.DeleteFunc(v.members, func(m member) bool { return slices.Contains(args[1:], m.name) })
	s.changes = before - len(v.members)
	return Int(s.changes)
}

func (s *Store) zremrangebyscore(v *value, args []string) Reply {
	from, to, ok := v.between(args[1], args[2])
	if !ok {
		return errFloat
	}
	v.members, s.changes = slices.Delete(v.members, from, to), to-from
	return Int(s.changes)
}

func (s *Store) zscore(v *value, args []string) Reply {
	if i := v.memberIndex(args[1]); i >= 0 {
		return Text(formatNumber(v.members[i].score))
	}
	return Reply{}
}

func (s *Store) zrange(v *value, args []string) Reply {
	first, firstErr := strconv.Atoi(args[1])
	last, lastErr := strconv.Atoi(args[2])
	if firstErr != nil || lastErr != nil {
		return errInteger
	}
	size := len(v.members)
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last += size
	}
	first = min(first, size)
	return listMembers(v.members[first:max(min(last+1, size), first)], args[3:])
}

func (s *Store) zrangebyscore(v *value, args []string) Reply {
	from, to, ok := v.between(args[1], args[2])
	if !ok {
		return errFloat
	}
	return listMembers(v.members[from:to], args[3:])
}

// between returns the range of the members whose scores lie within two bounds.
func (v *value) between(low, high string) (from, to int, ok bool) {
	least, lowOK := parseBound(low, math.Inf(1))
	most, highOK := parseBound(high, math.Inf(-1))
	for from < len(v.members) && v.members[from].score < least {
		from++
	}
	for to = from; to < len(v.members) && v.members[to].score <= most; {
		to++
	}
	return from, to, lowOK && highOK
}

// parseBound makes an exclusive bound inclusive, by moving it one step inward.
func parseBound(text string, inward float64) (float64, bool) {
	number, exclusive := strings.CutPrefix(text, "(")
	bound, err := strconv.ParseFloat(number, 64)
	if exclusive {
		bound = math.Nextafter(bound, inward)
	}
	return bound, err == nil
}

func listMembers(members []member, options []string) Reply {
	withScores := false
	for len(options) > 0 {
		switch {
		case options[0] == "withscores":
			withScores, options = true, options[1:]
		case options[0] == "limit" && len(options) >= 3 && options[1] == "0":
			count, err := strconv.ParseUint(options[2], 10, 31)
			if err != nil {
				return errInteger
			}
			members, options = members[:min(int(count), len(members))], options[3:]
		default:
			return errSyntax
		}
	}
	var items []Reply
	for _, m := range members {
		if items = append(items, Text(m.name)); withScores {
			items = append(items, Text(formatNumber(m.score)))
		}
	}
	return List(items...)
}

// formatNumber writes a score, or a script's number, with Redis's 17 digits.
func formatNumber(n float64) string {
	if n == math.Trunc(n) && math.Abs(n) < 1e17 {
		return strconv.FormatInt(int64(n), 10)
	}
	return strconv.FormatFloat(n, 'g', 17, 64)
}
