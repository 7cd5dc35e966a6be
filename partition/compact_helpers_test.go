package partition_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

const compactDir = "/log"

// compactLog is a log in memory, with short ways to write and check it.
type compactLog struct {
	*partition.Log
	t    tester
	fs   *vfs.Memory
	opts partition.Options
}

// compactManual opens a compacted log that cleans only when told to.
func compactManual(t tester, opts partition.Options) *compactLog {
	t.Helper()
	opts.Retention.Compact = true
	return compactOpen(t, partition.WithoutBackground(opts))
}

// compactTimed opens a log that is compacted in the background.
func compactTimed(t tester, segmentBytes int64, policy retention.Policy) *compactLog {
	t.Helper()
	policy.Compact = true
	return compactOpen(t, partition.Options{SegmentBytes: segmentBytes, Retention: policy})
}

func compactOpen(t tester, opts partition.Options) *compactLog {
	t.Helper()
	l := &compactLog{t: t, fs: vfs.NewMemory(), opts: opts}
	l.open()
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func (l *compactLog) open() {
	l.t.Helper()
	l.opts.FS = l.fs
	log, err := partition.Open(compactDir, l.opts)
	l.must(err)
	l.Log = log
}

func (l *compactLog) reopen() {
	l.t.Helper()
	l.must(l.Close())
	l.open()
}

// crash cuts the power, and opens what is left.
func (l *compactLog) crash(seed uint64) {
	l.t.Helper()
	l.fs = l.fs.Crash(seed)
	_ = l.Close()
	l.open()
}

func (l *compactLog) must(err error) {
	l.t.Helper()
	noError(l.t, err)
}

// compactRecords reads "a=1 b= c": a value, an empty one and a tombstone. The
// key "?" is nil.
func compactRecords(text string) []record.Record {
	var records []record.Record
	for word := range strings.FieldsSeq(text) {
		key, value, hasValue := strings.Cut(word, "=")
		r := record.Record{Timestamp: time.Now()}
		if key != "?" {
			r.Key = []byte(key)
		}
		if hasValue {
			r.Value = []byte(value)
		}
		records = append(records, r)
	}
	return records
}

func compactWord(r record.Record) string {
	if r.Value == nil {
		return fmt.Sprintf("%d:%s", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

// put appends each text as one batch.
func (l *compactLog) put(texts ...string) {
	l.t.Helper()
	for _, text := range texts {
		l.must(errOf(l.Append(compactRecords(text)...)))
	}
}

func (l *compactLog) encode(offset int64, opts record.Options, text string) record.Batch {
	l.t.Helper()
	var w record.Builder
	w.Reset(nil, offset, opts)
	for _, r := range compactRecords(text) {
		w.Add(&r, 0)
	}
	batch, err := w.Finish()
	l.must(err)
	return batch
}

// copyIn stores a batch at its own offsets.
func (l *compactLog) copyIn(batch record.Batch) {
	l.t.Helper()
	l.must(l.EnqueueCopy(batch))
	l.must(l.WaitDurable(context.Background(), batch.LastOffset()))
}

// transact appends a batch to the producer's transaction.
func (l *compactLog) transact(producer int64, text string) {
	l.t.Helper()
	opts := record.Options{Codec: l.opts.Codec, Transactional: true, Producer: &record.Producer{ID: producer}}
	l.copyIn(l.encode(l.EndOffset(), opts, text))
}

func (l *compactLog) end(producer int64, commit bool) {
	l.t.Helper()
	l.copyIn(record.EncodeMarker(l.EndOffset(), record.Producer{ID: producer}, record.Marker{Commit: commit}, time.Now()))
}

func (l *compactLog) clean() {
	l.t.Helper()
	l.must(l.Clean())
}

func (l *compactLog) words() []string {
	l.t.Helper()
	var words []string
	for _, r := range recordsFrom(l.t, l.Log, partition.Oldest) {
		words = append(words, compactWord(r))
	}
	return words
}

// want checks all that a scan gives, as in "0:a=1 3:b".
func (l *compactLog) want(text string) {
	l.t.Helper()
	wantEqual(l.t, "what the log holds", strings.Join(l.words(), " "), text)
}

func (l *compactLog) names(suffix string) []string {
	l.t.Helper()
	names, err := l.fs.List(compactDir)
	l.must(err)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

func (l *compactLog) file(name string) []byte {
	l.t.Helper()
	file, err := l.fs.Open(compactDir + "/" + name)
	l.must(err)
	defer file.Close()
	size, err := file.Size()
	l.must(err)
	data, err := io.ReadAll(io.NewSectionReader(file, 0, size))
	l.must(err)
	return data
}

// batches returns what the files hold, also below the log's start.
func (l *compactLog) batches() []record.Batch {
	l.t.Helper()
	var batches []record.Batch
	for _, name := range l.names(".log") {
		batches = append(batches, splitBatches(l.file(name))...)
	}
	return batches
}

// wantBatches checks each batch's base offset and kind. A star is a delete horizon.
func (l *compactLog) wantBatches(text string) {
	l.t.Helper()
	var words []string
	for _, batch := range l.batches() {
		kind := "data"
		switch marker, ok := batch.Marker(); {
		case batch.Count() == 0:
			kind = "bare"
		case ok && marker.Commit:
			kind = "commit"
		case ok:
			kind = "abort"
		case batch.Control():
			kind = "control"
		}
		if _, ok := batch.DeleteHorizon(); ok {
			kind += "*"
		}
		words = append(words, fmt.Sprintf("%d:%s", batch.BaseOffset(), kind))
	}
	wantEqual(l.t, "the list of batches", strings.Join(words, " "), text)
}
