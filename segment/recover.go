package segment

import (
	"errors"
	"io"
	"math"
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
