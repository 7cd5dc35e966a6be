package segment

import (
	"bytes"
	"errors"
	"io"
	"math"

	"github.com/kauri/kauri/record"
)

// Scan adds the batches of source that follow those already added, checking
// each CRC. It stops in front of damage and returns a [*CorruptError].
func (x *Indexer) Scan(source Source) error {
	return x.scan(source, true)
}

// ScanUnsynced is Scan for bytes that a power cut may have torn. It ends
// without an error at the first batch that is damaged or does not continue the
// one before: the CRC cannot tell a gap from a torn offset.
func (x *Indexer) ScanUnsynced(source Source) error {
	if err := x.scan(source, false); !isCorrupt(err) {
		return err
	}
	return nil
}

// ScanUnmarked is Scan for a log's last file when nothing tells how much of it
// was synced. Damage that no sound batch follows is taken for a torn tail, and
// ends the scan without an error.
func (x *Indexer) ScanUnmarked(source Source) error {
	damage := x.scan(source, true)
	if !isCorrupt(damage) {
		return damage
	}
	r := x.reader(source)
	defer r.Release()
	// A whole batch is no torn write, however wrong its offsets.
	r.MoveTo(x.summary.Size, math.MinInt64)
	if _, err := r.Next(); err == nil {
		return damage
	} else if !isCorrupt(err) {
		return err
	}
	// The offsets read so far may be the fault, so any of the segment's will do.
	r.MoveTo(x.summary.Size, source.Base)
	followed, err := r.Resync()
	if followed {
		return damage
	}
	return err
}

// SoundBatchFollows reports whether the bytes of source after the batches added
// so far hold one whose CRC is right, or may do so. It tells what ScanUnsynced
// stopped at: mere debris, or records that may be worth keeping.
func (x *Indexer) SoundBatchFollows(source Source) (bool, error) {
	r := x.reader(source)
	defer r.Release()
	if blank, err := r.onlyZerosFollow(); blank || err != nil {
		return false, err
	}
	// The CRC leaves out the offset, so the first batch may be sound but for that.
	r.MoveTo(x.summary.Size, math.MinInt64)
	if _, err := r.Next(); !isCorrupt(err) {
		if errors.Is(err, record.ErrTooLarge) {
			return true, nil
		}
		return err == nil, err
	}
	r.MoveTo(x.summary.Size, x.summary.Next)
	found, err := r.Resync()
	if isCorrupt(err) || errors.Is(err, record.ErrTooLarge) {
		return true, nil // the search gave up, or met a sound batch over the limit
	}
	return found, err
}

// onlyZerosFollow spares the zeros that a Writer leaves a search byte by byte.
func (r *Reader) onlyZerosFollow() (bool, error) {
	for position := r.position; position < r.source.Size; position += maxZerosAhead {
		chunk, err := r.window.at(position, int(min(maxZerosAhead, r.source.Size-position)))
		if err != nil || !bytes.Equal(chunk, zeros[:len(chunk)]) {
			return false, err
		}
	}
	return true, nil
}

func (x *Indexer) reader(source Source) *Reader {
	r := NewReader(source)
	r.MoveTo(x.summary.Size, x.summary.Next)
	return r
}

func (x *Indexer) scan(source Source, allowGaps bool) error {
	r := x.reader(source)
	defer r.Release()
	for {
		batch, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if !allowGaps && batch.BaseOffset() != x.summary.Next {
			return nil
		}
		if err := x.Add(batch); err != nil {
			return &CorruptError{File: source.Path, Position: x.summary.Size, Offset: x.summary.Next, Err: err}
		}
	}
}
