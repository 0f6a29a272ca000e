package faultproxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// maxBulk is Redis's own default limit on the length of a string.
const maxBulk = 512 << 20

// frame is one whole RESP2 or RESP3 value.
type frame struct {
	raw   []byte
	spans [][2]int // where in raw the scalars of a top-level aggregate lie
}

func (f frame) kind() byte { return f.raw[0] }

// word returns the first element of an aggregate, in lower case.
func (f frame) word() string {
	if len(f.spans) == 0 {
		return ""
	}
	return strings.ToLower(string(f.raw[f.spans[0][0]:f.spans[0][1]]))
}

func (f frame) command(server string) Command {
	c := Command{Name: f.word(), Server: server}
	if len(f.spans) > 1 {
		text := string(f.raw)
		c.Args = make([]string, len(f.spans)-1)
		for i, span := range f.spans[1:] {
			c.Args[i] = text[span[0]:span[1]]
		}
	}
	return c
}

func readFrame(r *bufio.Reader) (frame, error) {
	var f frame
	err := f.read(r, 0)
	return f, err
}

func (f *frame) read(r *bufio.Reader, depth int) error {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return err
	}
	if !bytes.HasSuffix(line, []byte("\r\n")) || !strings.ContainsRune("+-:_,#($=!*~>%|", rune(line[0])) {
		return fmt.Errorf("faultproxy: not RESP: %.40q", line)
	}
	span := [2]int{len(f.raw) + 1, len(f.raw) + len(line) - 2}
	f.raw = append(f.raw, line...)

	if kind := line[0]; strings.ContainsRune("$=!*~>%|", rune(kind)) {
		n, err := strconv.Atoi(string(line[1 : len(line)-2]))
		switch {
		case err != nil || n < -1 || n > maxBulk:
			return fmt.Errorf("faultproxy: bad RESP length: %.40q", line)
		case n == -1: // RESP2's null
			span[1] = span[0]
		case kind == '$' || kind == '=' || kind == '!':
			span = [2]int{len(f.raw), len(f.raw) + n}
			f.raw = slices.Grow(f.raw, n+2)[:span[1]+2]
			if _, err := io.ReadFull(r, f.raw[span[0]:]); err != nil {
				return err
			}
		default:
			return f.readElements(r, kind, n, depth)
		}
	}
	if depth == 1 {
		f.spans = append(f.spans, span)
	}
	return nil
}

func (f *frame) readElements(r *bufio.Reader, kind byte, n, depth int) error {
	if kind == '%' || kind == '|' {
		n *= 2
	}
	for range n {
		if err := f.read(r, depth+1); err != nil {
			return err
		}
	}
	if kind == '|' { // Attributes come before the value that they describe.
		return f.read(r, depth)
	}
	return nil
}
