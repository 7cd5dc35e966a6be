package clients_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/record"
)

// Some clients send a batch uncompressed if it would not shrink. With the
// second header every batch does, however the client cuts them.
var headers = []record.Header{
	{Key: "origin", Value: []byte("interop")},
	{Key: "padding", Value: []byte(strings.Repeat("kauri", 60))},
}

func text(key, value string) record.Record {
	return record.Record{Key: []byte(key), Value: []byte(value), Headers: headers}
}

// series returns records with the keys prefix0, prefix1 and so on.
func series(prefix string, count int) []record.Record {
	records := make([]record.Record, count)
	for i := range records {
		records[i] = text(fmt.Sprint(prefix, i), fmt.Sprint("value of ", prefix, i))
	}
	return records
}

func recordsIn(t testing.TB, batches []record.Batch) (records []record.Record) {
	t.Helper()
	for _, batch := range batches {
		for r, err := range batch.Records(0) {
			check(t, err)
			records = append(records, r)
		}
	}
	return records
}

func offsetsOf(records []record.Record) (offsets []int64) {
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// contents describes what a producer chose of each record.
func contents(records []record.Record) (lines []string) {
	for _, r := range records {
		line := show(r.Key) + ": " + show(r.Value)
		for _, h := range r.Headers {
			line += " " + h.Key + "=" + show(h.Value)
		}
		lines = append(lines, line)
	}
	return lines
}

// whole is contents with offsets and times.
func whole(records []record.Record) []string {
	lines := contents(records)
	for i, r := range records {
		lines[i] = fmt.Sprintf("%d at %d %s", r.Offset, r.Timestamp.UnixMilli(), lines[i])
	}
	return lines
}

// inAnyOrder is contents for records of several partitions.
func inAnyOrder(records []record.Record) []string {
	return slices.Sorted(slices.Values(contents(records)))
}

func show(data []byte) string {
	switch {
	case data == nil:
		return "null"
	case len(data) > 40:
		return fmt.Sprintf("(%d bytes, sum %.4x)", len(data), sha256.Sum256(data))
	}
	return fmt.Sprintf("%q", data)
}

func same[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
