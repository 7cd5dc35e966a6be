package interop_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// maxLookups bounds the lookups of one kind in one partition.
const maxLookups = 150

// sameRecords tells nil from empty, and reports only the first difference.
func sameRecords(t *testing.T, what string, want, got []record.Record) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		if w, g := describe(want[i]), describe(got[i]); w != g {
			t.Fatalf("%s: record %d differs (-want +got):\n%s", what, i, cmp.Diff(w, g))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d records, want %d", what, len(got), len(want))
	}
}

func describe(r record.Record) string {
	quote := func(b []byte) string {
		if b == nil {
			return "nil"
		}
		return fmt.Sprintf("%q", b)
	}
	text := fmt.Sprintf("offset %d, time %d, %s: %s", r.Offset, r.Timestamp.UnixMilli(), quote(r.Key), quote(r.Value))
	for _, h := range r.Headers {
		text += fmt.Sprintf(", header %q: %s", h.Key, quote(h.Value))
	}
	return text
}

// asConsole prints records as Kafka's console consumer does.
func asConsole(records []record.Record, timeType string) string {
	orNull := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return string(b)
	}
	var text strings.Builder
	for _, r := range records {
		var headers []string
		for _, h := range r.Headers {
			headers = append(headers, h.Key+":"+orNull(h.Value))
		}
		if headers == nil {
			headers = []string{"NO_HEADERS"}
		}
		fmt.Fprintf(&text, "%s:%d\tOffset:%d\t%s\t%s\t%s\n",
			timeType, r.Timestamp.UnixMilli(), r.Offset, strings.Join(headers, ","), orNull(r.Key), orNull(r.Value))
	}
	return text.String()
}

func scan(t *testing.T, log *partition.Log) []record.Record {
	t.Helper()
	var records []record.Record
	for r, err := range log.Scan(partition.Oldest) {
		check(t, err)
		records = append(records, r)
	}
	return records
}

// open closes the log with the test, unless the test has closed it.
func open(t *testing.T, dir string, opts partition.Options) *partition.Log {
	t.Helper()
	log := must(partition.Open(dir, opts))(t)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

// probeTimes spreads over the records' times, their neighbours and both ends.
func probeTimes(records []record.Record, limit int) []time.Time {
	times := []time.Time{time.UnixMilli(0), time.Now().Add(time.Hour)}
	for i := 0; i < len(records); i += 1 + 3*len(records)/limit {
		at := records[i].Timestamp
		times = append(times, at.Add(-time.Millisecond), at, at.Add(time.Millisecond))
	}
	return times
}

func sameTimeLookups(t *testing.T, broker *kafka.Broker, topic string, log *partition.Log) {
	t.Helper()
	records := scan(t, log)
	times := probeTimes(records, maxLookups)
	for i, want := range broker.OffsetsAt(t, topic, times) {
		// Kafka may answer with a transaction's marker, where OffsetAt goes on to a record.
		if _, err := log.Get(want); errors.Is(err, partition.ErrNotFound) {
			marker := want
			want = log.EndOffset()
			if n := slices.IndexFunc(records, func(r record.Record) bool {
				return r.Offset > marker && r.Timestamp.UnixMilli() >= times[i].UnixMilli()
			}); n >= 0 {
				want = records[n].Offset
			}
		}
		got := must(log.OffsetAt(times[i]))(t)
		if got != want {
			t.Fatalf("OffsetAt(%d) = %d, but Kafka answers %d", times[i].UnixMilli(), got, want)
		}
	}
}

// probeOffsets spreads over the offsets up to the last record's, gaps included,
// and returns the record that a read from each should find first.
func probeOffsets(records []record.Record) (offsets []int64, found []record.Record) {
	first, last := records[0].Offset, records[len(records)-1].Offset
	for offset := first; offset <= last; offset += 1 + (last-first)/maxLookups {
		for records[0].Offset < offset {
			records = records[1:]
		}
		offsets, found = append(offsets, offset), append(found, records[0])
	}
	return offsets, found
}
