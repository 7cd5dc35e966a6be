package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/timeindex"
)

// MaxSpan is the most that a position, or an offset less the segment's base,
// can be: the indexes hold both in 32 signed bits.
const MaxSpan = math.MaxInt32

const (
	indexInterval = 4096 // Kafka's index.interval.bytes
	uncheckedSize = 16   // a batch's offset, length and leader epoch lie outside its CRC
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Summary describes the batches of a segment. Times are Unix milliseconds, or
// [record.NoTimestamp].
type Summary struct {
	Base int64 // the offset in the file's name
	Next int64 // one past the last batch's last offset; Base if there is no batch
	Size int64 // bytes

	FirstTimestamp     int64 // the largest time in the first batch
	MaxTimestamp       int64
	MaxTimestampOffset int64 // the last offset of the first batch that reached MaxTimestamp
	DeleteHorizon      int64 // the earliest time at which compaction may drop a tombstone or marker

	Aborts    int64  // the number of abort markers
	OpenSince int64  // the first offset of the oldest transaction still open at the end, or -1
	HeaderSum uint32 // CRC-32C over the first 16 bytes of every batch, which its own CRC leaves out
}

// Indexes are a segment's indexes.
type Indexes struct {
	Offsets index.Index
	Times   timeindex.Index
	Aborts  []byte // as in the .txnindex file; see [ParseTxnIndex]
}

// TimeFloor returns an offset below which no record in the segment is stamped
// at or after the given time. It relies on the way an [Indexer] pairs entries.
func (x Indexes) TimeFloor(timestamp int64) int64 {
	// With each offset entry, the time index records the largest time so far. So find the
	// first time entry that reaches timestamp: every record up to the offset entry before
	// it is earlier.
	before := x.Offsets.Len()
	if n := x.Times.Search(timestamp - 1); n < x.Times.Len() {
		before = x.Offsets.Search(x.Times.At(n).Offset - 1)
	}
	if before == 0 {
		return 0
	}
	return x.Offsets.At(before-1).Offset + 1
}

// Files holds the contents of a segment's index files, as Kafka reads them.
type Files struct {
	Index, TimeIndex []byte
	TxnIndex         []byte // empty if the file should not exist
}

// An Indexer derives a segment's summary and indexes from its batches.
type Indexer struct {
	summary      Summary
	indexes      Indexes
	lastIndexed  int64 // position of the newest offset entry
	lastTimeSeen int64 // timestamp of the newest time entry
	open         Transactions
}

// NewIndexer starts on an empty segment. open holds the transactions that
// earlier segments left open, and may be nil.
func NewIndexer(base int64, open Transactions) *Indexer {
	x := &Indexer{
		summary: Summary{
			Base: base, Next: base, OpenSince: -1,
			FirstTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp, DeleteHorizon: record.NoTimestamp,
		},
		indexes:      Indexes{Offsets: index.View(base, nil), Times: timeindex.View(base, nil)},
		lastTimeSeen: record.NoTimestamp,
		open:         Transactions{},
	}
	maps.Copy(x.open, open)
	return x
}

// Resume returns an Indexer that goes on from an earlier one's summary and indexes, which
// it copies. The indexes may have been stored through [Indexer.Files]. It reports false for
// a segment that leaves transactions open, which must be scanned to find them.
func Resume(summary Summary, indexes Indexes) (*Indexer, bool) {
	if summary.OpenSince >= 0 {
		return nil, false
	}
	x := NewIndexer(summary.Base, nil)
	x.summary = summary
	x.indexes.Offsets = index.View(summary.Base, slices.Clone(indexes.Offsets.Bytes()))
	x.indexes.Aborts = slices.Clone(indexes.Aborts)
	lastOffset := int64(-1)
	if n := x.indexes.Offsets.Len(); n > 0 {
		last := x.indexes.Offsets.At(n - 1)
		lastOffset, x.lastIndexed = last.Offset, last.Position
	}
	times := indexes.Times
	n := times.Len()
	if n > 0 && times.At(n-1).Offset > lastOffset {
		n-- // the closing entry, which Files adds again
	}
	if n > 0 {
		x.lastTimeSeen = times.At(n - 1).Timestamp
	}
	x.indexes.Times = timeindex.View(summary.Base, slices.Clone(times.Bytes()[:n*timeindex.EntrySize]))
	return x, true
}

// Add takes the segment's next batch. It does not check the CRC. After an error
// the Indexer is unchanged.
func (x *Indexer) Add(batch record.Batch) error {
	s := &x.summary
	first, last := batch.BaseOffset(), batch.LastOffset()
	switch {
	case first < s.Next || last < first:
		return fmt.Errorf("a batch of offsets %d to %d cannot follow offset %d", first, last, s.Next-1)
	case last-s.Base > MaxSpan || last == math.MaxInt64:
		return fmt.Errorf("offset %d is too far above the segment's base to be indexed", last)
	case s.Size > MaxSpan:
		return errors.New("the segment is too large to be indexed")
	}

	newest := batch.MaxTimestamp()
	if s.Size == 0 {
		s.FirstTimestamp = newest
	}
	if newest > s.MaxTimestamp {
		s.MaxTimestamp, s.MaxTimestampOffset = newest, last
	}
	if horizon, ok := batch.DeleteHorizon(); ok && (s.DeleteHorizon == record.NoTimestamp || horizon < s.DeleteHorizon) {
		s.DeleteHorizon = horizon
	}
	if s.Size-x.lastIndexed > indexInterval || first != s.Next {
		x.addEntries(last)
	}
	if batch.Transactional() {
		x.addTransactional(batch)
	}
	s.HeaderSum = crc32.Update(s.HeaderSum, castagnoli, batch[:uncheckedSize])
	s.Next = last + 1
	s.Size += int64(len(batch))
	return nil
}

// Scan adds the batches of source that follow those already added, checking each CRC. It
// stops in front of damage and returns a [*CorruptError]. The Indexer then describes the
// sound batches before it, and [Reader.Resync] finds out whether any come after.
func (x *Indexer) Scan(source Source) error {
	r := NewReader(source)
	defer r.Release()
	r.MoveTo(x.summary.Size, x.summary.Next)
	for {
		batch, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := x.Add(batch); err != nil {
			return &CorruptError{File: source.Path, Position: x.summary.Size, Offset: x.summary.Next, Err: err}
		}
	}
}

func (x *Indexer) addEntries(lastOffset int64) {
	x.indexes.Offsets = must(x.indexes.Offsets.Append(index.Entry{Offset: lastOffset, Position: x.summary.Size}))
	x.lastIndexed = x.summary.Size
	x.indexes.Times = x.withMaxTimestamp(x.indexes.Times)
	x.lastTimeSeen = x.summary.MaxTimestamp
}

func (x *Indexer) withMaxTimestamp(times timeindex.Index) timeindex.Index {
	if x.summary.MaxTimestamp <= x.lastTimeSeen {
		return times
	}
	return must(times.Append(timeindex.Entry{Timestamp: x.summary.MaxTimestamp, Offset: x.summary.MaxTimestampOffset}))
}

// must is for entries whose order and range Add has already checked.
func must[T index.Index | timeindex.Index](grown T, err error) T {
	if err != nil {
		panic("segment: " + err.Error())
	}
	return grown
}

func (x *Indexer) addTransactional(batch record.Batch) {
	if marker, ok := batch.Marker(); ok && !marker.Commit {
		x.summary.Aborts++
	}
	if aborted, ok := x.open.Add(batch); ok {
		x.indexes.Aborts = txnindex.Append(x.indexes.Aborts, txnindex.Entry(aborted))
	}
}

// Summary describes the batches added so far.
func (x *Indexer) Summary() Summary {
	summary := x.summary
	summary.OpenSince = x.open.oldest()
	return summary
}

// Indexes covers the batches added so far.
func (x *Indexer) Indexes() Indexes { return x.indexes }

// Open returns a copy of the transactions that are open after the last batch.
func (x *Indexer) Open() Transactions { return maps.Clone(x.open) }

// Files returns the index files for the batches added so far. As in Kafka, the
// time index closes with the segment's largest time.
func (x *Indexer) Files() Files {
	clipped := timeindex.View(x.summary.Base, slices.Clip(x.indexes.Times.Bytes()))
	return Files{
		Index:     x.indexes.Offsets.Bytes(),
		TimeIndex: x.withMaxTimestamp(clipped).Bytes(),
		TxnIndex:  x.indexes.Aborts,
	}
}
