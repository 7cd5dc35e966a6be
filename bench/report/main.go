// Report turns the raw figures of bench/run into docs/benchmarks.md and its charts:
//
//	go run . RAW-DIR DOCS-DIR [HEADING]
//
// Given a heading's line, it rewrites only the text from there to the next heading,
// and needs only the figures that this text shows.
package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/template"
)

//go:embed page.md
var page string

func main() {
	err := errors.New("give the directory of the raw figures, and that of the docs")
	switch len(os.Args) {
	case 3:
		err = run(os.Args[1], os.Args[2])
	case 4:
		err = rewriteSection(os.Args[1], os.Args[2], os.Args[3])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(raw, docs string) error {
	f, err := load(raw)
	if err != nil {
		return err
	}
	if f.absent != nil {
		return f.absent
	}
	var text bytes.Buffer
	if err := template.Must(template.New("page").Parse(page)).Execute(&text, f); err != nil {
		return err
	}
	if err := errors.Join(f.drawAll(filepath.Join(docs, "charts")), f.missing); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, "benchmarks.md"), text.Bytes(), 0o666)
}

func rewriteSection(raw, docs, heading string) error {
	f, err := load(raw)
	if err != nil {
		return err
	}
	path := filepath.Join(docs, "benchmarks.md")
	written, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, section, _, inTemplate := cutSection(page, heading)
	before, _, after, inPage := cutSection(string(written), heading)
	if !inTemplate || !inPage {
		return fmt.Errorf("page.md and %s do not both have the heading %q", path, heading)
	}
	text := bytes.NewBufferString(before)
	if err := errors.Join(template.Must(template.New("section").Parse(section)).Execute(text, f), f.missing); err != nil {
		return err
	}
	text.WriteString(after)
	return os.WriteFile(path, text.Bytes(), 0o666)
}

// cutSection cuts a page around the text between a heading's line and the next heading.
func cutSection(page, heading string) (before, section, after string, found bool) {
	line := "\n" + heading + "\n"
	before, rest, found := strings.Cut(page, line)
	end := strings.Index(rest, "\n#")
	if end < 0 {
		end = len(rest)
	}
	return before + line, rest[:end], rest[end:], found
}
