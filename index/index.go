// Package index reads and builds Kafka's .index files, the sparse maps from a
// record's offset to a byte position in a segment.
//
// An entry is two big-endian int32s: a batch's last offset, less the segment's
// base offset, and the position of that batch's first byte. Both rise strictly
// from entry to entry. To find an offset, take the last entry at or below it,
// or position 0 if there is none, and scan the segment from there.
//
// An [Index] is an immutable view of such bytes, safe for concurrent use. The
// package does no I/O, and cannot tell whether an entry is true of its segment.
package index

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/store/table"
)

// EntrySize is the size of a stored entry in bytes.
const EntrySize = 8

const layout = table.Key32

// ErrCorrupt reports bytes that cannot be an offset index.
var ErrCorrupt = errors.New("corrupt offset index")

// Entry locates one batch.
type Entry struct {
	Offset   int64 // of the batch's last record; absolute
	Position int64 // of the batch's first byte
}

// Index is a sorted run of entries. The zero Index is empty, with base offset 0.
type Index struct {
	base int64
	rows table.Table
}

// View returns the index stored in data, which may be nil, for the segment that
// starts at offset base. It checks nothing, and ignores a partial last entry.
// The index shares data and never writes to it.
func View(base int64, data []byte) Index {
	return Index{base, table.View(layout, data)}
}

// Parse is [View] for bytes that are not trusted. It drops the zero-filled tail
// that a live or crashed Kafka leaves, and with it a lone entry for offset base
// at position 0, which looks the same and says nothing.
//
// For an entry that is cut short, negative or out of order, it returns the
// entries before it and an error that wraps [ErrCorrupt] and names the byte.
func Parse(base int64, data []byte) (Index, error) {
	rows, err := table.Parse(layout, data, func(before table.Table, row table.Row) error {
		x := Index{base, before}
		_, err := x.nextRow(x.entry(row))
		return err
	})
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return Index{base, rows}, err
}

// Len returns the number of entries.
func (x Index) Len() int { return x.rows.Len(layout) }

// At returns entry i, and panics if there is none.
func (x Index) At(i int) Entry { return x.entry(x.rows.At(layout, i)) }

// Bytes returns the index as it is stored. The caller must not change it.
func (x Index) Bytes() []byte { return slices.Clip(x.rows) }

// Search returns the number n of entries at or below offset. At(n-1) is where
// a scan for offset starts, and At(n) is the first entry beyond it.
func (x Index) Search(offset int64) int {
	if offset < x.base {
		return 0
	}
	return x.rows.Search(layout, offset-x.base)
}

// Append returns x with e at its end. It returns x and an error if e does not
// rise above the last entry, or does not fit the file's 32-bit fields.
//
// As with the built-in append, x stays valid, also for concurrent readers, but
// two results of appending to the same x may share their last entry's memory.
func (x Index) Append(e Entry) (Index, error) {
	row, err := x.nextRow(e)
	if err != nil {
		return x, fmt.Errorf("append to offset index: %w", err)
	}
	return Index{x.base, x.rows.Append(layout, row)}, nil
}

func (x Index) entry(row table.Row) Entry {
	return Entry{Offset: x.base + row.Key, Position: int64(row.Value)}
}

// nextRow encodes e if it may follow the entries of x.
func (x Index) nextRow(e Entry) (table.Row, error) {
	relative, err := table.Relative(x.base, e.Offset)
	if err != nil {
		return table.Row{}, err
	}
	if e.Position < 0 || e.Position > math.MaxInt32 {
		return table.Row{}, fmt.Errorf("position %d is not between 0 and %d", e.Position, math.MaxInt32)
	}
	if n := x.Len(); n > 0 {
		switch last := x.At(n - 1); {
		case e.Offset <= last.Offset:
			return table.Row{}, fmt.Errorf("offset %d does not rise above %d", e.Offset, last.Offset)
		case e.Position <= last.Position:
			return table.Row{}, fmt.Errorf("position %d does not rise above %d", e.Position, last.Position)
		}
	}
	return table.Row{Key: int64(relative), Value: int32(e.Position)}, nil
}
