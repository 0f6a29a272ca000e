package store

import (
	"strconv"
	"strings"
)

// Kind is the type of a [Reply]. Its values are RESP2's type bytes.
type Kind byte

// The kinds of reply.
const (
	KindNil    Kind = 0
	KindStatus Kind = '+'
	KindError  Kind = '-'
	KindInt    Kind = ':'
	KindText   Kind = '$'
	KindList   Kind = '*'
)

// A Reply is the answer to a command. The zero value is Redis's nil.
type Reply struct {
	Kind  Kind
	Int   int64
	Text  string // of a status, an error or a string
	Items []Reply
}

// Status returns a status reply, such as OK.
func Status(text string) Reply { return Reply{Kind: KindStatus, Text: text} }

// Error returns an error reply. Its first word is the error's code.
func Error(text string) Reply { return Reply{Kind: KindError, Text: text} }

// Int returns an integer reply.
func Int[N int | int64](n N) Reply { return Reply{Kind: KindInt, Int: int64(n)} }

// Text returns a string reply.
func Text(text string) Reply { return Reply{Kind: KindText, Text: text} }

// List returns an array reply.
func List(items ...Reply) Reply { return Reply{Kind: KindList, Items: items} }

func boolean(b bool) Reply {
	if b {
		return Int(1)
	}
	return Int(0)
}

// AppendRESP appends the reply as it goes on the wire.
func (r Reply) AppendRESP(wire []byte) []byte {
	switch r.Kind {
	case KindNil:
		return append(wire, "$-1\r\n"...)
	case KindInt:
		return appendHeader(wire, r.Kind, r.Int)
	case KindList:
		wire = appendHeader(wire, r.Kind, int64(len(r.Items)))
		for _, item := range r.Items {
			wire = item.AppendRESP(wire)
		}
		return wire
	case KindText:
		wire = appendHeader(wire, r.Kind, int64(len(r.Text)))
	default:
		wire = append(wire, byte(r.Kind))
	}
	return append(append(wire, r.Text...), "\r\n"...)
}

func appendHeader(wire []byte, kind Kind, n int64) []byte {
	return append(strconv.AppendInt(append(wire, byte(kind)), n, 10), "\r\n"...)
}

// String returns the reply on one line.
func (r Reply) String() string {
	switch r.Kind {
	case KindNil:
		return "nil"
	case KindInt:
		return strconv.FormatInt(r.Int, 10)
	case KindText:
		return strconv.Quote(r.Text)
	case KindList:
		items := make([]string, len(r.Items))
		for i, item := range r.Items {
			items[i] = item.String()
		}
		return "[" + strings.Join(items, " ") + "]"
	default:
		return string(r.Kind) + r.Text
	}
}
