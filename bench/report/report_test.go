package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBenchmarksKeepTheirUnitsAndRounds(t *testing.T) {
	f := new(figures)
	if err := f.addBenchmarks([]byte("BenchmarkGet/big-2 10 3000 ns/op\nBenchmarkGet/big-2 10 1000 ns/op\nBenchmarkGet/big-2 10 9000 ns/op\n")); err != nil {
		t.Fatal(err)
	}
	if got := f.Alone("Get/big", "ns/op", 1000); got != "3" || f.missing != nil {
		t.Fatalf("got %s, %v", got, f.missing)
	}
	f.Alone("Get/small", "ns/op", 1)
	if f.missing == nil {
		t.Fatal("a figure that was not measured passed")
	}
}

func TestAStreamsRowHasRatiosAndMarksABusyClient(t *testing.T) {
	f := new(figures)
	for unit, ours := range map[string]float64{
		"produced a second": 110, "produced: broker's ns": 40, "produced: client's cores": 1, "consumed a second": 1, "resident MiB": 20,
	} {
		f.results = append(f.results, &result{"s", "w", unit, []float64{ours}, []float64{100}})
	}
	if got, want := f.Streams("s"), "| w | 110 † | 100 | 1.10 | 40 / 100 | 0.40 | 1 / 100 | 20 / 100 | 0.20 |\n"; !strings.HasSuffix(got, want) {
		t.Fatalf("got %s", got)
	}
}

func TestATableHasItsRowsOrFails(t *testing.T) {
	f := &figures{results: []*result{{"start", "New", "ms", []float64{4000}, []float64{8000}}}}
	if got := f.Beside("start", "Work"); !strings.HasSuffix(got, "| New | ms | 4000 | 8000 | 0.50 |\n") || f.missing != nil {
		t.Fatalf("got %s, %v", got, f.missing)
	}
	f.Beside("tools", "Work")
	if f.missing == nil {
		t.Fatal("an empty table passed")
	}
}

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
