package main

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEveryRowRuns(t *testing.T) {
	dir := t.TempDir()
	var out strings.Builder
	args := []string{"-dir", dir, "-rounds", "1", "-duration", "2ms", "-sizes", "1024", "-log-mib", "1", "-reopen-mib", "1"}
	if err := run(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	t.Log(out.String())
	for _, table := range tables {
		for _, r := range table.rows {
			if !strings.Contains(out.String(), "| "+r.title+" |") {
				t.Errorf("no line for %s", r.id)
			}
		}
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind %v, with error %v", left, err)
	}
}

func TestBadFlagsAreRefused(t *testing.T) {
	for _, args := range []string{"-rows nothing", "-stores nobody", "-sizes 0", "-sizes 1KiB", "-rounds 0", "stray"} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil {
			t.Errorf("%s was accepted", args)
		}
	}
}

func TestTheRatioIsToTheBestMedian(t *testing.T) {
	got := results{kauri: {30, 40, 60}, tidwall: {1, 2, 900}, pebbleDB: {20, 20, 20}, raw: {99, 99, 99}}
	if cells, want := got.compare(kauri, peers), []string{"pebble", "2.00x", "1.50 to 3.00"}; !slices.Equal(cells, want) {
		t.Errorf("got %q, want %q", cells, want)
	}
}
