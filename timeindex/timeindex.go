// Package timeindex reads and builds Kafka's .timeindex files, the sparse maps
// from a time to an offset in a segment.
//
// An entry is a big-endian int64, the highest timestamp so far in the segment,
// and an int32, the last offset of the batch that first reached it, less the
// segment's base offset. Timestamps rise strictly and offsets never fall, even
// where the records' own times are out of order. So every batch before an
// entry's batch is older than the entry: to find a time, take the last entry at
// or below it and scan from that batch, or from the start if there is none.
//
// An [Index] is an immutable view of such bytes, safe for concurrent use. The
// package does no I/O, and cannot tell whether an entry is true of its segment.
package timeindex

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/table"
)

// EntrySize is the size of a stored entry in bytes.
const EntrySize = 12

const layout = table.Key64

// ErrCorrupt reports bytes that cannot be a time index.
var ErrCorrupt = errors.New("corrupt time index")

// Entry marks the batch in which a segment first reached a time.
type Entry struct {
	Timestamp int64 // in Unix milliseconds; never negative
	Offset    int64 // of the batch's last record; absolute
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
// that a live or crashed Kafka leaves, and with it a lone entry for time 0 at
// offset base, which looks the same and changes no lookup.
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

// Search returns the number n of entries at or below timestamp. At(n-1) is
// where a scan for timestamp starts, and At(n) is the first entry beyond it.
func (x Index) Search(timestamp int64) int { return x.rows.Search(layout, timestamp) }

// Append returns x with e at its end. It returns x and an error if e is out of
// order, its timestamp is negative, or its offset does not fit the file's
// 32-bit field.
//
// As with the built-in append, x stays valid, also for concurrent readers, but
// two results of appending to the same x may share their last entry's memory.
func (x Index) Append(e Entry) (Index, error) {
	row, err := x.nextRow(e)
	if err != nil {
		return x, fmt.Errorf("append to time index: %w", err)
	}
	return Index{x.base, x.rows.Append(layout, row)}, nil
}

func (x Index) entry(row table.Row) Entry {
	return Entry{Timestamp: row.Key, Offset: x.base + int64(row.Value)}
}

// nextRow encodes e if it may follow the entries of x.
func (x Index) nextRow(e Entry) (table.Row, error) {
	relative, err := table.Relative(x.base, e.Offset)
	if err != nil {
		return table.Row{}, err
	}
	if e.Timestamp < 0 {
		return table.Row{}, fmt.Errorf("timestamp %d is negative", e.Timestamp)
	}
	if n := x.Len(); n > 0 {
		switch last := x.At(n - 1); {
		case e.Timestamp <= last.Timestamp:
			return table.Row{}, fmt.Errorf("timestamp %d does not rise above %d", e.Timestamp, last.Timestamp)
		case e.Offset < last.Offset:
			return table.Row{}, fmt.Errorf("offset %d falls below %d", e.Offset, last.Offset)
		}
	}
	return table.Row{Key: e.Timestamp, Value: relative}, nil
}
