// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/keyhold-go/keyhold"

// files returns the text of every file in the repository with the extension, by path.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), extension, err)
	}
	return texts
}

func unindented(text string) string {
	return strings.Join(strings.Fields(text), " ")
}

func TestEveryGoSnippetIsTakenFromCodeThatCompiles(t *testing.T) {
	var code strings.Builder
	for _, source := range files(t, ".go") {
		code.WriteString(unindented(source))
	}
	block, snippets := regexp.MustCompile("(?s)```go\n(.*?)```"), 0
	for page, text := range files(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			if snippets++; !strings.Contains(code.String(), unindented(match[1])) {
				t.Errorf("%s has a snippet that is in no .go file:\n%s", page, match[1])
			}
		}
	}
	if snippets == 0 {
		t.Error("found no snippet")
	}
}

func TestEveryLinkLeadsToAFile(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
	for page, text := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestTheArchitecturePageMatchesTheImports(t *testing.T) {
	quoted := regexp.MustCompile("`([^`]+)`")
	names := func(cell string) (found []string) {
		for _, match := range quoted.FindAllStringSubmatch(cell, -1) {
			found = append(found, match[1])
		}
		return found
	}
	var above []string
	for row := range strings.Lines(files(t, ".md")[filepath.Join("..", "docs", "architecture.md")]) {
		cells := strings.Split(row, "|")
		if len(cells) != 5 || len(names(cells[1])) == 0 {
			continue
		}
		packages, listed := names(cells[1]), names(cells[3])
		slices.Sort(listed)
		if actual := ownImports(t, packages); !slices.Equal(listed, actual) {
			t.Errorf("%v import %v, and the page says %v", packages, actual, listed)
		}
		for _, name := range listed {
			if slices.Contains(above, name) {
				t.Errorf("%v import %s, which stands above them", packages, name)
			}
		}
		above = append(above, packages...)
	}
	if !slices.Contains(above, "keyhold") {
		t.Error("found no row for the root package")
	}
}

// ownImports names packages by their directory, and the root as "keyhold".
func ownImports(t *testing.T, packages []string) (imports []string) {
	t.Helper()
	for _, dir := range packages {
		if dir == "keyhold" {
			dir = "."
		}
		p, err := build.ImportDir(filepath.Join("..", dir), 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range p.Imports {
			if path == module {
				imports = append(imports, "keyhold")
			} else if name, own := strings.CutPrefix(path, module+"/"); own {
				imports = append(imports, name)
			}
		}
	}
	slices.Sort(imports)
	return slices.Compact(imports)
}
