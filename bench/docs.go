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
	curvesFile  = "overload.svg"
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
	image, err := r.draw(filepath.Dir(path))
	if err != nil {
		return err
	}
	text.WriteString(image)
	for _, table := range r.tables(func(r row) string { return r.title }) {
		for _, line := range slices.Insert(table, 1, slices.Repeat([]string{"---"}, len(table[0]))) {
			fmt.Fprintf(&text, "| %s |\n", strings.Join(line, " | "))
		}
		text.WriteString("\n")
	}
	fmt.Fprintf(&text, "- %s\n\n%s%s", strings.Join(r.notes(), "\n- "), endMarker, after)
	return os.WriteFile(path, []byte(text.String()), 0o644)
}

// draw writes the chart to dir and returns the Markdown that shows it, or "" if
// there is nothing to draw.
func (r report) draw(dir string) (string, error) {
	if curves := r.curves(); len(curves) > 0 {
		return "![Goodput against offered load](" + curvesFile + ")\n\n", drawCurves(curves, filepath.Join(dir, curvesFile))
	}
	if marks := chartMarks(r.verdicts()); len(marks) > 0 && !r.overload {
		return "![Each result against its target](" + chartFile + ")\n\n", drawChart(marks, filepath.Join(dir, chartFile))
	}
	return "", nil
}
