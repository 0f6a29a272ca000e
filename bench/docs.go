package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	beginMarker = "<!-- bench:begin -->"
	endMarker   = "<!-- bench:end -->"
	chartFile   = "performance.svg"
)

// splitDocs returns what comes before and after the markers in a file.
func splitDocs(path string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", fmt.Errorf("-docs: %w", err)
	}
	before, rest, _ := strings.Cut(string(text), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", "", fmt.Errorf("-docs: %s needs %s and then %s", path, beginMarker, endMarker)
	}
	return before, after, nil
}

// writeDocs replaces what is between the markers, and draws the chart beside the file.
func (r report) writeDocs(path string) error {
	before, after, err := splitDocs(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	text.WriteString(before + beginMarker + "\n\n")
	if marks := chartMarks(r.verdicts()); len(marks) > 0 {
		if err := drawChart(marks, filepath.Join(filepath.Dir(path), chartFile)); err != nil {
			return err
		}
		fmt.Fprintf(&text, "![Each result against its target](%s)\n\n", chartFile)
	}
	table := r.table(func(r row) string { return r.title })
	for _, line := range slices.Insert(table, 1, slices.Repeat([]string{"---"}, len(table[0]))) {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(line, " | "))
	}
	fmt.Fprintf(&text, "\n- %s\n\n%s%s", strings.Join(r.notes(), "\n- "), endMarker, after)
	return os.WriteFile(path, []byte(text.String()), 0o644)
}
