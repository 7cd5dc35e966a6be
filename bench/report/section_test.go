package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOneSectionIsRewrittenFromItsOwnFigures(t *testing.T) {
	const heading, before, after = "### Catching up", "# Page\n\nkept\n\n### Catching up\n", "\n\n### Next\n\nalso kept\n"
	dir := t.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("benchmarks.md", before+"\nstale"+after)
	if rewriteSection(dir, dir, heading) == nil {
		t.Fatal("a section without figures passed")
	}

	var raw strings.Builder
	for _, how := range []string{"fresh", "cached", "from disk"} {
		for _, unit := range []string{" a second", ": broker's ns"} {
			fmt.Fprintf(&raw, `{"section":"catching up","work":"w","unit":%q,"ours":[90],"theirs":[100]}`, how+unit)
		}
	}
	write("kafka.jsonl", raw.String())
	if err := rewriteSection(dir, dir, heading); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(filepath.Join(dir, "benchmarks.md"))
	const lastRow = "|  | from disk | 90 | 100 | 0.90 | 90 / 100 | 0.90 |"
	if got := string(written); err != nil || !strings.HasPrefix(got, before) || !strings.HasSuffix(got, lastRow+after) || strings.Contains(got, "stale") {
		t.Fatalf("got %s, %v", got, err)
	}
}
