package main

import (
	"fmt"
	"io"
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
	if err := f.addBenchmarks([]byte("BenchmarkScan-2 10 4000 ns/op\n")); err != nil {
		t.Fatal(err)
	}
	if spread, ratio := f.Spread("Get/big", "ns/op"), f.Ratio("Get/big", "Scan", "ns/op"); spread != "3000 ±200%" || ratio != "0.75" {
		t.Fatalf("got %s and %s", spread, ratio)
	}
	f.Alone("Get/small", "ns/op", 1)
	if f.missing == nil {
		t.Fatal("a figure that was not measured passed")
	}
}

func TestAStreamsRowHasRatiosAndMarksABusyClient(t *testing.T) {
	f := new(figures)
	for unit, ours := range map[string]float64{
		"produced a second": 110, "produced: broker's ns": 40, "produced: client's cores": 1, "disk bytes a byte": 2, "consumed a second": 1, "resident MiB": 20,
	} {
		f.results = append(f.results, &result{Section: "s", Work: "w", Unit: unit, Ours: []float64{ours}, Theirs: []float64{100}, Works: []string{"w"}})
	}
	if got, want := f.Streams("s"), "| w | 110 † | 100 | 1.10 | 40 / 100 | 0.40 | 2 / 100 | 1 / 100 | 20 / 100 |\n"; !strings.HasSuffix(got, want) {
		t.Fatalf("got %s", got)
	}
}

func TestTheMirrorsRowsSetOneFigureBesideTwo(t *testing.T) {
	f := new(figures)
	for _, unit := range []string{"copied a second", "peak resident MiB", "s to the first record"} {
		f.results = append(f.results,
			&result{Section: "mirror", Work: "w", Unit: unit, Ours: []float64{8}, Theirs: []float64{2}, Works: []string{"w"}},
			&result{Section: "mirror", Work: "w", Unit: "tuned: " + unit, Theirs: []float64{4}, Works: []string{"w"}})
	}
	if got, want := f.Mirror(), "| w | copied a second | 8 | 2 | 4.00 | 4 | 2.00 |\n"; !strings.Contains(got, want) || f.missing != nil {
		t.Fatalf("got %s, %v", got, f.missing)
	}
}

// rewritten returns what becomes of a page, given the broker's raw figures.
func rewritten(t *testing.T, pageTemplate, page, raw string) string {
	dir := t.TempDir()
	for name, text := range map[string]string{"benchmarks.md": page, "broker.jsonl": raw, "machine.txt": "2 cores\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := rewrite(pageTemplate, dir, dir, io.Discard); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(filepath.Join(dir, "benchmarks.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(written)
}

func TestASectionIsRewrittenOnlyFromAllOfItsFigures(t *testing.T) {
	const (
		pageTemplate = "# Page\nnew prose\n## Start\n{{.Beside `start` `Work`}}{{.Method `start`}}\n## Never measured\n{{.Beside `tools` `Work`}}"
		page         = "# Page\nold prose\n## Start\nold figures\n"
		kept         = "# Page\nnew prose\n## Start\nold figures\n"
		renewed      = "# Page\nnew prose\n## Start\n| Work | Figure | kauri | Kafka | Ratio |\n| --- | --- | --- | --- | --- |\n" +
			"| a | ms | 1 | 2 | 0.50 |\n| b | ms | 1 | 2 | 0.50 |\n*On 2 cores: one turn, beside Kafka 4.4.0.*\n"
	)
	line := func(work, rest string) string {
		return fmt.Sprintf(`{"section":"start","work":%q,"unit":"ms","works":["a","b"],"ours":[1],%s}`, work, rest)
	}
	const besideKafka, besideAnotherBuild = `"theirs":[2],"kafka":"4.4.0"`, `"other":[2]`
	for name, c := range map[string]struct{ raw, want string }{
		"nothing":          {"", kept},
		"one work of two":  {line("a", besideKafka), kept},
		"without Kafka":    {line("a", besideKafka) + line("b", besideAnotherBuild), kept},
		"all":              {line("b", besideKafka) + line("a", besideKafka), renewed},
		"all, a few twice": {line("a", `"theirs":[9]`) + line("a", besideKafka) + line("b", besideKafka), renewed},
	} {
		if got := rewritten(t, pageTemplate, page, c.raw); got != c.want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

// This also shows that every section of the template runs.
func TestThePageHasTheProseOfItsTemplate(t *testing.T) {
	page, err := os.ReadFile("../../docs/benchmarks.md")
	if err != nil {
		t.Fatal(err)
	}
	if rewritten(t, pageTemplate, string(page), "") != string(page) {
		t.Fatal("docs/benchmarks.md differs from page.md where it has no figures; edit page.md, and run bench/run DIR page")
	}
}
