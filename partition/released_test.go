package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A releasedLog states what a directory in testdata holds. Neither ever changes.
type releasedLog struct {
	dir        string
	start, end int64
	records    []record.Record
	offsetAt   map[int]int64 // by the argument of releasedTime
	aborts     string        // a .txnindex, which no read would miss
}

var releasedLogs = []releasedLog{
	{
		dir: "v1/closed", start: 2, end: 15,
		records: []record.Record{
			releasedRecord(2, 2, "a", "first"),
			releasedRecord(5, 5, "b", "new"),
			releasedRecord(6, 6, "c", "new"),
			releasedRecord(7, 7, "d", "aborted"),
			releasedRecord(9, 9, "e", "committed"),
			{
				Offset: 11, Timestamp: releasedTime(20), Key: []byte("f"), Value: []byte("with headers"),
				Headers: []record.Header{{Key: "h", Value: []byte("1")}, {Key: "h", Value: nil}},
			},
			{Offset: 12, Timestamp: releasedTime(12), Key: []byte("a"), Value: nil},
			{Offset: 13, Timestamp: releasedTime(21), Key: nil, Value: []byte{}},
			releasedRecord(14, 22, "", "\x00\xff"),
		},
		offsetAt: map[int]int64{0: 2, 2: 2, 3: 5, 7: 7, 8: 9, 10: 11, 12: 11, 20: 11, 21: 13, 22: 14, 23: 15},
		aborts:   "00000000000000000007.txnindex",
	},
	{
		dir: "v1/unclosed", start: 0, end: 6,
		records: []record.Record{
			releasedRecord(0, 0, "a", "0"),
			releasedRecord(1, 1, "b", "1"),
			releasedRecord(2, 5, "c", "2"),
			releasedRecord(3, 3, "d", "3"),
			releasedRecord(4, 6, "e", "4"),
			releasedRecord(5, 7, "f", "5"),
		},
		offsetAt: map[int]int64{0: 0, 1: 1, 3: 2, 5: 2, 6: 4, 7: 5, 8: 6},
	},
	{
		dir: "v1/cutting", start: 0, end: 7,
		records: []record.Record{
			releasedRecord(0, 0, "a", "0"),
			releasedRecord(1, 1, "b", "1"),
			releasedRecord(2, 2, "c", "2"),
			releasedRecord(3, 3, "d", "3"),
			releasedRecord(4, 4, "e", "4"),
			releasedRecord(5, 6, "f", "5"),
			releasedRecord(6, 5, "g", "6"),
		},
		offsetAt: map[int]int64{0: 0, 3: 3, 4: 4, 5: 5, 6: 5, 7: 7, 9: 7},
	},
}

func TestReleasedLogsOpenReadOnly(t *testing.T) {
	for _, want := range releasedLogs {
		t.Run(want.dir, func(t *testing.T) {
			dir := want.copy(t)
			before := contentsOf(t, dir)
			l := openLog(t, dir, partition.Options{ReadOnly: true})
			want.check(t, l)
			noError(t, l.Close())
			wantContents(t, dir, before)
		})
	}
}

func TestReleasedLogsOpenAndGrow(t *testing.T) {
	for _, want := range releasedLogs {
		t.Run(want.dir, func(t *testing.T) {
			dir := want.copy(t)
			before := contentsOf(t, dir)
			l := openLog(t, dir, partition.Options{SegmentBytes: 256})
			want.check(t, l)

			// Enough to roll, which adds to the old segment list.
			want.records = slices.Clone(want.records)
			for range 4 {
				added := releasedRecord(want.end, 60, "new", "appended")
				noError(t, l.AppendAt(want.end, added))
				want.records = append(want.records, added)
				want.end++
			}
			want.check(t, l)
			noError(t, l.Close())

			want.check(t, openLog(t, dir, partition.Options{}))
			if want.aborts != "" {
				wantEqual(t, want.aborts, contentsOf(t, dir)[want.aborts], before[want.aborts])
			}
		})
	}
}

func releasedTime(second int) time.Time {
	return time.Date(2026, time.March, 4, 0, 0, second, 0, time.UTC)
}

func releasedRecord(offset int64, second int, key, value string) record.Record {
	return record.Record{Offset: offset, Timestamp: releasedTime(second), Key: []byte(key), Value: []byte(value)}
}

func (want releasedLog) copy(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "log")
	noError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", want.dir))))
	return dir
}

func (want releasedLog) check(t *testing.T, l *partition.Log) {
	t.Helper()
	wantEqual(t, "the start", l.StartOffset(), want.start)
	wantEqual(t, "the end", l.EndOffset(), want.end)

	scanned := recordsFrom(t, l, partition.Oldest)
	wantSame(t, "the scan", scanned, want.records)

	for offset := want.start - 1; offset <= want.end; offset++ {
		got, err := l.Get(offset)
		i := slices.IndexFunc(want.records, func(r record.Record) bool { return r.Offset == offset })
		switch {
		case offset < want.start || offset == want.end:
			wantError(t, err, partition.ErrOutOfRange)
		case i < 0:
			wantError(t, err, partition.ErrNotFound)
		default:
			noError(t, err)
			wantSame(t, fmt.Sprint("the record at ", offset), got, want.records[i])
		}
	}

	for second, offset := range want.offsetAt {
		wantOffsetAt(t, l, releasedTime(second), offset)
	}
}
