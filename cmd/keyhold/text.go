package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// quote leaves a plain word as it is, and writes anything else as a Go string,
// so that a name can neither drive the terminal nor pass for two columns.
func quote(text string) string {
	if quoted := strconv.Quote(text); text == "" || len(quoted) != len(text)+2 || strings.ContainsAny(text, " ,") {
		return quoted
	}
	return text
}

// escapeLine escapes only what is not printable.
func escapeLine(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		part := text[:size]
		if !strconv.IsPrint(r) || !utf8.ValidString(part) {
			part = strings.Trim(strconv.Quote(part), `"`)
		}
		b.WriteString(part)
		text = text[size:]
	}
	return b.String()
}

// who returns an owner's label, or all of an owner that has none, such as Redisson's.
func who(owner string) string {
	if _, label, _ := strings.Cut(strings.TrimSuffix(owner, ":write"), "@"); label != "" {
		return quote(label)
	}
	return quote(owner)
}

// brief rounds a duration to what an operator cares about.
func brief(d time.Duration) string {
	switch {
	case d >= time.Minute:
		d = d.Round(time.Second)
	case d >= time.Second:
		d = d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond).String()
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// writeJSON also escapes what encoding/json lets through: DEL, the C1 controls,
// and the marks that reorder text.
func writeJSON(w io.Writer, value any) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var b strings.Builder
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, b.String())
	return err
}
