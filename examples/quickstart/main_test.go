package main

import (
	"io"
	"os"
	"strings"
	"testing"
)

func wantOutput(t *testing.T, args []string, parts ...string) {
	t.Helper()
	var out strings.Builder
	if err := run(&out, args); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	for _, part := range parts {
		if !strings.Contains(out.String(), part) {
			t.Errorf("no %q in:\n%s", part, &out)
		}
	}
}

func TestTourLeavesNothingBehind(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	wantOutput(t, nil,
		"offsets 0 to 99 are on disk",
		"42 is order-42, 2 kg of apples",
		"13:00 starts at offset 60, which is order-60",
		"consumed 100 records, from order-0 to order-99",
		"produced order-100 at offset 100",
		"101 records",
		"sound",
		`99  2026-03-04T13:39:00.000Z  key="order-99"`,
		`key="order-100"`,
	)
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Fatalf("left %v, %v", left, err)
	}
}

func TestGivenDirectoryIsKeptAndExtended(t *testing.T) {
	args := []string{t.TempDir()}
	wantOutput(t, args, "offsets 0 to 99 ")
	wantOutput(t, args, "offsets 0 to 200 ", "consumed 201 records", "at offset 201", "202 records", "sound")
}

func TestBadArgumentsGetTheUsage(t *testing.T) {
	for _, args := range [][]string{{"--help"}, {"one", "two"}} {
		if err := run(io.Discard, args); err == nil || !strings.Contains(err.Error(), "usage") {
			t.Errorf("%q gave %v", args, err)
		}
	}
}
