package segment

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/mapped"
	"github.com/kauri/kauri/record"
)

// Source is the part of a .log file to read.
type Source struct {
	File  io.ReaderAt
	Path  string // for errors
	Base  int64  // no batch starts below this offset
	Size  int64  // bytes to read; a file that ends sooner is corrupt
	Limit int    // largest batch in bytes; 0 means record.DefaultLimit
}

// A Reader walks a segment's batches. What it returns is valid until its next
// call. Damage is a [*CorruptError] and leaves the Reader in front of it; a
// sound batch over the limit is [record.ErrTooLarge]; the end is [io.EOF].
type Reader struct {
	source   Source
	window   window
	position int64
	next     int64 // one past the previous batch's last offset

	indexed   bool // UseIndex was called, and the next three fields are set
	offsets   index.Index
	entry     int         // the first index entry at or after position
	upcoming  index.Entry // that entry; its position is MaxInt64 if there is none
	batchSize int         // of the batch that Peek last accepted
	indexErr  error       // the index is a mapping that faulted, so no more batches can be checked

	// For Previous.
	behind    []bookmark // the batches just before position, the nearest last
	reachBack int64      // how far back the next read goes
}

// NewReader starts at the first batch. It checks that offsets rise.
func NewReader(source Source) *Reader {
	source.Limit = cmp.Or(source.Limit, record.DefaultLimit)
	return &Reader{source: source, window: window{file: source.File, end: source.Size}, next: source.Base}
}

// UseIndex gives the Reader an index that an [Indexer] made of this file. SeekOffset
// then bisects it, and every batch's offsets are checked exactly. The index may be a
// mapped file: if that cannot be read, the Reader's calls fail from then on.
func (r *Reader) UseIndex(offsets index.Index) {
	r.indexed, r.offsets = true, offsets
	r.withIndex(func() { r.moveToEntry(-1) })
}

// withIndex runs a step that reads the index.
func (r *Reader) withIndex(step func()) {
	if err := mapped.Guard(step); err != nil {
		r.indexErr = fmt.Errorf("the index of %s: %w", r.source.Path, err)
	}
}

// GiveAway makes the batches read from now on the caller's to keep, which is
// cheaper than copying them. Neighbours share about 256 KiB of memory.
func (r *Reader) GiveAway() {
	r.window.release()
	r.window.given = true
}

// Release gives back the Reader's buffer. The file stays open.
func (r *Reader) Release() { r.window.release() }

// Position returns the byte at which the next batch starts.
func (r *Reader) Position() int64 { return r.position }

// NextOffset returns the offset after the batch last read or skipped.
func (r *Reader) NextOffset() int64 { return r.next }

// MoveTo puts the Reader at a position where a batch starts, and tells it the
// offset that follows the batch before.
func (r *Reader) MoveTo(position, next int64) {
	r.position, r.next = position, next
	if r.indexed {
		r.withIndex(func() { r.expect(r.offsets.Search(next - 1)) })
	}
}

// expect makes an index entry the next one that a batch must match.
func (r *Reader) expect(entry int) {
	r.entry, r.upcoming = entry, index.Entry{Position: math.MaxInt64}
	if entry < r.offsets.Len() {
		r.upcoming = r.offsets.At(entry)
	}
}

// Next returns the next batch, with its CRC checked.
func (r *Reader) Next() (record.Batch, error) {
	header, err := r.Peek()
	if err != nil {
		return nil, err
	}
	if r.batchSize > r.source.Limit {
		return nil, r.overLimit(header)
	}
	raw, err := r.window.at(r.position, r.batchSize)
	if err != nil {
		return nil, err
	}
	if len(raw) < r.batchSize {
		return nil, r.endsEarly(len(raw))
	}
	batch := record.Batch(raw)
	if err := batch.CheckCRC(); err != nil {
		if r.indexed && batch.Count() >= 0 {
			r.next = batch.BaseOffset() // for the error; the index confirms it, while a seek knows only a lower bound
		}
		return nil, r.corrupt(err)
	}
	r.advance(batch)
	return batch, nil
}

// Skip steps over the next batch and returns its header, as Peek does.
func (r *Reader) Skip() (record.Batch, error) {
	header, err := r.Peek()
	if err != nil {
		return nil, err
	}
	if r.batchSize > firstRead {
		r.window.ahead = firstRead // reading ahead would fetch what is being skipped
	}
	r.advance(header)
	return header, nil
}

// Peek returns the next batch's header and stays in front of it. It checks the length and
// the offsets, but not the CRC.
func (r *Reader) Peek() (record.Batch, error) {
	if r.indexErr != nil {
		return nil, r.indexErr
	}
	left := r.source.Size - r.position
	if left <= 0 {
		return nil, io.EOF
	}
	want := int(min(left, record.HeaderSize))
	raw, err := r.window.at(r.position, want)
	if err != nil {
		return nil, err
	}
	if len(raw) < max(want, record.PrefixSize) {
		return nil, r.endsEarly(len(raw))
	}
	if r.batchSize, err = record.SizeOf(raw); err != nil {
		return nil, r.corrupt(err)
	}
	if int64(r.batchSize) > left {
		return nil, r.corrupt(fmt.Errorf("the batch claims %d bytes but only %d are left", r.batchSize, left))
	}
	header := record.Batch(raw[:min(len(raw), r.batchSize)])
	if err := r.checkOffsets(header.BaseOffset(), header.LastOffset()); err != nil {
		return nil, r.corrupt(err)
	}
	return header, nil
}

// checkOffsets checks the offsets of the batch at the Reader's position. With an index, the
// batch must match the entry for that position, or else continue the batch before.
func (r *Reader) checkOffsets(first, last int64) error {
	switch {
	case first < r.next || last < first || last == math.MaxInt64:
		return fmt.Errorf("the batch claims offsets %d to %d, which are out of order", first, last)
	case !r.indexed:
		return nil
	case r.position == r.upcoming.Position:
		if last != r.upcoming.Offset {
			return fmt.Errorf("the batch claims to end at offset %d but was written to end at %d", last, r.upcoming.Offset)
		}
	case first != r.next || r.position > r.upcoming.Position:
		return fmt.Errorf("the batch claims offset %d but was not written there", first)
	}
	return nil
}

func (r *Reader) advance(header record.Batch) {
	if r.indexed && r.position == r.upcoming.Position {
		r.withIndex(func() { r.expect(r.entry + 1) })
	}
	r.position += int64(r.batchSize)
	r.next = header.LastOffset() + 1
}

// overLimit tells a sound batch that is too large from a damaged length field, by computing
// the CRC without holding the batch. Recovery may cut only the damaged one.
func (r *Reader) overLimit(header record.Batch) error {
	header = slices.Clone(header)
	sum, _, err := r.computeCRC(header)
	if err != nil {
		return err
	}
	if sum != header.CRC() {
		return r.corrupt(fmt.Errorf("the batch claims %d bytes, which do not match its CRC", r.batchSize))
	}
	tooLarge := &record.TooLargeError{Bytes: int64(r.batchSize), Limit: int64(r.source.Limit)}
	return fmt.Errorf("%s: byte %d: %w", r.source.Path, r.position, tooLarge)
}

func (r *Reader) endsEarly(have int) error {
	return r.corrupt(fmt.Errorf("the file ends %d bytes into a batch", have))
}

func (r *Reader) corrupt(cause error) error {
	return &CorruptError{File: r.source.Path, Position: r.position, Offset: r.next, Err: cause}
}

func isCorrupt(err error) bool { return errors.Is(err, record.ErrCorrupt) }
