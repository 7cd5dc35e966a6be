package inspect

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// numbered returns the record that belongs at an offset.
func numbered(offset int64) record.Record {
	return record.Record{Timestamp: time.UnixMilli(1000 + offset), Value: fmt.Appendf(nil, "value %d", offset)}
}

// writeLog appends batches of two numbered records, and leaves the log open.
// Records are a millisecond apart, so the age settles where segments roll.
func writeLog(t testing.TB, dir string, batches int, segmentMillis int64) *partition.Log {
	t.Helper()
	log, err := partition.Open(dir, partition.Options{SegmentAge: time.Duration(segmentMillis) * time.Millisecond, NoSync: true})
	check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	for range batches {
		_, err := log.Append(numbered(log.EndOffset()), numbered(log.EndOffset()+1))
		check(t, err)
	}
	check(t, log.Sync())
	return log
}

// unmark leaves a directory as Kafka would have written it.
func unmark(t testing.TB, dir string) {
	t.Helper()
	check(t, os.Remove(filepath.Join(dir, manifest.MarkName)))
	check(t, os.RemoveAll(filepath.Join(dir, manifest.ListName)))
}

func open(t testing.TB, dir string) *Log {
	t.Helper()
	log, err := Open(Place{Path: dir}, new(journal.Finder))
	check(t, err)
	return log
}

func reportOn(log *Log) *Report {
	for report := range Verify([]*Log{log}, Describe) {
		return report
	}
	return nil
}

func file(dir string, base int64, ext string) string {
	return filepath.Join(dir, segment.Name(base, ext))
}

// A reading is what a Reader gave before its first failure.
type reading struct {
	offsets []int64
	wrong   bool // a record was not the numbered one for its offset
	err     error
}

func read(reader *Reader, limit int) (got reading) {
	defer reader.Close()
	for len(got.offsets) < limit && got.err == nil {
		var batch Batch
		if batch, got.err = reader.Next(); got.err != nil {
			break
		}
		for r, err := range batch.Records(0) {
			got.err = err
			if err == nil && r.Offset >= reader.Floor() {
				got.offsets = append(got.offsets, r.Offset)
				got.wrong = got.wrong || string(r.Value) != string(numbered(r.Offset).Value)
			}
		}
	}
	if errors.Is(got.err, io.EOF) {
		got.err = nil
	}
	if faults := reader.Unreported(); got.err == nil && len(faults) > 0 {
		got.err = faults[0]
	}
	return got
}
