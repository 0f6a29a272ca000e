package store

import "slices"

type field struct{ name, text string }

func (v *value) fieldIndex(name string) int {
	return slices.IndexFunc(v.fields, func(f field) bool { return f.name == name })
}

func (v *value) field(name string) Reply {
	if i := v.fieldIndex(name); i >= 0 {
		return Text(v.fields[i].text)
	}
	return Reply{}
}

func (s *Store) hset(v *value, args []string) Reply {
	if len(args)%2 == 0 {
		return errArguments
	}
	before := len(v.fields)
	for pair := range slices.Chunk(args[1:], 2) {
		if i := v.fieldIndex(pair[0]); i >= 0 {
			v.fields[i].text = pair[1]
		} else {
			v.fields = append(v.fields, field{pair[0], pair[1]})
		}
		s.changes++
	}
	return Int(len(v.fields) - before)
}

func (s *Store) hsetnx(v *value, args []string) Reply {
	if v.fieldIndex(args[1]) >= 0 {
		return Int(0)
	}
	return s.hset(v, args)
}

func (s *Store) hdel(v *value, args []string) Reply {
	before := len(v.fields)
	v.fields = slices.DeleteFunc(v.fields, func(f field) bool { return slices.Contains(args[1:], f.name) })
	s.changes = before - len(v.fields)
	return Int(s.changes)
}

func (s *Store) hget(v *value, args []string) Reply { return v.field(args[1]) }

func (s *Store) hmget(v *value, args []string) Reply {
	texts := make([]Reply, len(args)-1)
	for i, name := range args[1:] {
		texts[i] = v.field(name)
	}
	return List(texts...)
}

func (s *Store) hexists(v *value, args []string) Reply { return boolean(v.fieldIndex(args[1]) >= 0) }

func (s *Store) hkeys(v *value, _ []string) Reply {
	names := make([]Reply, len(v.fields))
	for i, f := range v.fields {
		names[i] = Text(f.name)
	}
	return List(names...)
}

func (s *Store) hlen(v *value, _ []string) Reply { return Int(len(v.fields)) }
