package inspect

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/segment"
)

func wantFault(t *testing.T, dir, cause string) {
	t.Helper()
	faults := reportOn(open(t, dir)).Faults
	if cause == "" && len(faults) > 0 || cause != "" && (len(faults) != 1 || !strings.Contains(faults[0].Cause, cause)) {
		t.Errorf("faults %v, want %q", faults, cause)
	}
}

func TestIndexesAreJudgedByValidity(t *testing.T) {
	const batchSize = 89 // of two numbered records below offset 10
	offsets := func(fields ...uint32) (data []byte) {
		for _, field := range fields {
			data = binary.BigEndian.AppendUint32(data, field)
		}
		return data
	}
	times := func(millis, offset uint32) []byte { return offsets(0, millis, offset) }
	for _, test := range []struct {
		name, ext string
		data      []byte
		cause     string
	}{
		{"a leader's", segment.IndexExt, offsets(3, batchSize, 7, 3*batchSize), ""},
		{"a follower's", segment.IndexExt, offsets(5, batchSize, 7, 3*batchSize), ""},
		{"an old release's", segment.IndexExt, offsets(2, batchSize), ""},
		{"padded", segment.IndexExt, offsets(3, batchSize, 0, 0), ""},
		{"inside a batch", segment.IndexExt, offsets(3, batchSize+1), "no batch starts"},
		{"too late", segment.IndexExt, offsets(1, batchSize), "does not match"},
		{"past the end", segment.IndexExt, offsets(7, 40*batchSize), "past the segment"},
		{"cut short", segment.IndexExt, offsets(3, batchSize, 7), "4 of its 8 bytes"},
		{"times", segment.TimeIndexExt, slices.Concat(times(1003, 3), times(1007, 7)), ""},
		{"wrong time", segment.TimeIndexExt, slices.Concat(times(1002, 3), times(1007, 7)), "gives time 1002"},
		{"unclosed", segment.TimeIndexExt, times(1003, 3), "latest time"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, writeLog(t, dir, 5, 6).Close())
			unmark(t, dir)
			check(t, os.WriteFile(file(dir, 0, test.ext), test.data, 0o666))
			wantFault(t, dir, test.cause)
		})
	}
}

func TestAbortAcrossSegments(t *testing.T) {
	dir := drawn(t, "a=1 +b=1").Path
	second, err := os.ReadFile(file(drawn(t, "- - abort").Path, 0, segment.LogExt))
	check(t, err)
	check(t, os.WriteFile(file(dir, 2, segment.LogExt), second, 0o666))
	wantFault(t, dir, "")

	check(t, os.WriteFile(file(dir, 2, segment.IndexExt), nil, 0o666))
	wantFault(t, dir, "is not listed")

	for cause, fields := range map[string][]uint64{"": {7, 1, 2, 3}, "too late": {7, 2, 2, 3}, "no abort marker": {8, 1, 2, 3}} {
		entry := []byte{0, 0}
		for _, field := range fields {
			entry = binary.BigEndian.AppendUint64(entry, field)
		}
		check(t, os.WriteFile(file(dir, 2, segment.TxnIndexExt), entry, 0o666))
		wantFault(t, dir, cause)
	}
}

func TestPartitionNames(t *testing.T) {
	for name, want := range map[string]Place{
		"orders-12":    {Topic: "orders", Partition: 12},
		"my-2-topic-0": {Topic: "my-2-topic"},
		"a-3." + strings.Repeat("0f", 16) + "-delete": {Topic: "a", Partition: 3},
		"wal": {},
	} {
		want.Path = filepath.Join("data", name)
		if got := placeIn(want.Path, want.Path); got != want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestWhatKafkaWroteIsSound(t *testing.T) {
	places, err := Find(filepath.Join("..", "..", "..", "partition", "testdata", "kafka"))
	check(t, err)
	for _, place := range places {
		report := reportOn(open(t, place.Path))
		want, err := partitionReads(place.Path)
		if err != nil || len(report.Faults)+len(report.Errors) > 0 || report.Records != int64(want) {
			t.Errorf("%s: %d records, %v, %v; partition reads %d, %v", place.Path, report.Records, report.Faults, report.Errors, want, err)
		}
	}
}

func TestALogInADataDirectoryHidesNoPartition(t *testing.T) {
	data := t.TempDir()
	for _, name := range []string{".", "orders-0", "backup"} {
		writeLog(t, filepath.Join(data, name), 1, 0)
	}
	places, err := Find(data)
	check(t, err)
	if len(places) != 2 || places[0].Path != data || places[1].Topic != "orders" {
		t.Errorf("found %+v", places)
	}
}
