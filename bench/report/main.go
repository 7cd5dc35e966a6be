// Report turns the raw figures of bench/run into docs/benchmarks.md and its charts:
//
//	go run . RAW-DIR DOCS-DIR
package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/template"
)

//go:embed page.md
var page string

func main() {
	err := errors.New("give the directory of the raw figures, and that of the docs")
	if len(os.Args) == 3 {
		err = run(os.Args[1], os.Args[2])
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
	var text bytes.Buffer
	if err := template.Must(template.New("page").Parse(page)).Execute(&text, f); err != nil {
		return err
	}
	if err := errors.Join(f.drawAll(filepath.Join(docs, "charts")), f.missing); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, "benchmarks.md"), text.Bytes(), 0o666)
}
