package segment

import (
	"errors"
	"io"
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
	// A whole batch under the wrong offsets is no torn write. The fault may lie
	// in the batch before it, so the search takes any offset of the segment.
	r.MoveTo(x.summary.Size-1, source.Base)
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
