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

func TestGoalIsJudgedAgainstTheBestMedian(t *testing.T) {
	ours := series{rates: []float64{30, 40, 60}, allocations: []float64{1, 1, 1}}
	got := results{
		tidwall:  {rates: []float64{1, 2, 900}},
		pebbleDB: {rates: []float64{20, 20, 20}},
		raw:      {rates: []float64{99, 99, 99}},
	}
	for _, c := range []struct {
		goal   goal
		target float64
		want   []string
	}{
		{goal{against: peers}, 2, []string{"2x", "met"}},
		{goal{against: peers}, 2.1, []string{"2.1x", "**missed**"}},
		{goal{against: peers, noAllocation: true}, 2, []string{"2x, no allocation", "**missed**, 1.000 a call"}},
	} {
		want := append([]string{"pebble", "2.00x", "1.50 to 3.00"}, c.want...)
		if cells := c.goal.judge(ours, got, c.target); !slices.Equal(cells, want) {
			t.Errorf("got %q, want %q", cells, want)
		}
	}
}
