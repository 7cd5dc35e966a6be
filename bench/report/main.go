// Report turns the raw figures of bench/run into docs/benchmarks.md and its charts:
//
//	go run . RAW-DIR DOCS-DIR
//
// It writes the page from page.md, a section at a time. A section is the text from one heading to the
// next. One that lacks any of its figures keeps its text and its charts, and is left out if the page
// does not have it yet. So a section must say itself how it was measured.
package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"text/template"
)

//go:embed page.md
var pageTemplate string

func main() {
	err := errors.New("give the directory of the raw figures, and that of the docs")
	if len(os.Args) == 3 {
		err = rewrite(pageTemplate, os.Args[1], os.Args[2], os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

// rewrite tells notes which sections it keeps as they are, and why.
func rewrite(pageTemplate, raw, docs string, notes io.Writer) error {
	f, err := load(raw)
	if err != nil {
		return err
	}
	path := filepath.Join(docs, "benchmarks.md")
	oldPage, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	old := map[string]string{}
	for _, section := range sections(string(oldPage)) {
		old[firstLine(section)] = section
	}

	var page strings.Builder
	for _, section := range sections(pageTemplate) {
		text, err := f.render(section)
		if err != nil {
			return err
		}
		if f.missing != nil {
			fmt.Fprintf(notes, "%s is not rewritten: %v\n", firstLine(section), f.missing)
			page.WriteString(old[firstLine(section)])
			continue
		}
		page.WriteString(text)
		for name, chart := range f.charts {
			if err := chart.save(filepath.Join(docs, "charts", name+".png")); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(path, []byte(page.String()), 0o666)
}

// render returns a section's text, and leaves in f its charts and what it lacks.
func (f *figures) render(section string) (string, error) {
	f.missing, f.charts = nil, map[string]chart{}
	parsed, err := template.New(firstLine(section)).Parse(section)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = parsed.Execute(&text, f)
	return text.String(), err
}

// sections cuts a page before each heading.
func sections(page string) (all []string) {
	for {
		end := strings.Index(page, "\n#") + 1
		if end == 0 {
			return append(all, page)
		}
		all, page = append(all, page[:end]), page[end:]
	}
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
