package main

import (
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
	if f.Alone("Get/small", "ns/op", 1); f.missing == nil {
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
	if f.Beside("tools", "Work"); f.missing == nil {
		t.Fatal("an empty table passed")
	}
}
