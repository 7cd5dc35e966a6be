// Package table is the sorted array of fixed-size rows behind both of a
// segment's indexes.
//
// A row is a big-endian signed key of 4 or 8 bytes, then a value of 4. Keys
// rise strictly. A Table always holds whole rows, and never writes to bytes
// that it was given.
package table

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// Layout is the size of a row in bytes.
type Layout int

// The two layouts that Kafka uses.
const (
	Key32 Layout = 4 + valueBytes
	Key64 Layout = 8 + valueBytes
)

const valueBytes = 4

// Row is one entry as it is stored.
type Row struct {
	Key   int64
	Value int32
}

// Table is a run of rows. It does not carry its layout, so that the zero Table
// is an empty one of either kind and the layout is a constant at each call.
type Table []byte

// View returns the whole rows of data. It leaves no spare capacity for Append to write
// into, since data may be a read-only mapping or part of a larger buffer.
func View(l Layout, data []byte) Table {
	return slices.Clip(data[:len(data)-len(data)%int(l)])
}

// Parse returns the rows of data up to its zero-filled tail. It calls check for
// each with the rows before it, and at the first fault returns those rows and
// an error that names the byte.
func Parse(l Layout, data []byte, check func(before Table, row Row) error) (Table, error) {
	t := View(l, data)
	cut := len(data) - len(t)
	rows := t.Len(l)
	for rows > 0 && t.At(l, rows-1) == (Row{}) {
		rows--
	}
	for i := range rows {
		before := t.prefix(l, i)
		if err := check(before, t.At(l, i)); err != nil {
			return before, fmt.Errorf("byte %d: %w", len(before), err)
		}
	}
	if cut > 0 {
		return t.prefix(l, rows), fmt.Errorf("byte %d: the last entry has %d of its %d bytes", len(t), cut, l)
	}
	return t.prefix(l, rows), nil
}

// Relative returns offset as a row stores it: its distance from base.
func Relative(base, offset int64) (int32, error) {
	if offset < base {
		return 0, fmt.Errorf("offset %d is below the base offset %d", offset, base)
	}
	// Unsigned, so that the difference cannot overflow.
	distance := uint64(offset) - uint64(base)
	if distance > math.MaxInt32 {
		return 0, fmt.Errorf("offset %d is too far above the base offset %d for 32 bits", offset, base)
	}
	return int32(distance), nil
}

func (t Table) prefix(l Layout, rows int) Table { return slices.Clip(t[:rows*int(l)]) }

// Len returns the number of rows.
func (t Table) Len(l Layout) int { return len(t) / int(l) }

// At returns row i, and panics if there is none.
func (t Table) At(l Layout, i int) Row {
	// Sliced from the left only: an upper bound could reach into spare capacity.
	row := t[i*int(l):]
	return Row{Key: key(l, row), Value: int32(binary.BigEndian.Uint32(row[l-valueBytes:]))}
}

func key(l Layout, row []byte) int64 {
	if l == Key32 {
		return int64(int32(binary.BigEndian.Uint32(row)))
	}
	return int64(binary.BigEndian.Uint64(row))
}

// Search returns the number of rows whose key is at most target.
func (t Table) Search(l Layout, target int64) int {
	if len(t) == 0 {
		return 0
	}
	// Most readers are at the tail, and should not fault in the cold pages
	// that a bisection would cross.
	low, high := 0, t.Len(l)-1
	last := key(l, t[high*int(l):])
	if last <= target {
		return high + 1
	}
	narrow := func(row int) {
		if key(l, t[row*int(l):]) <= target {
			low = row + 1
		} else {
			high = row
		}
	}
	// Keys mostly rise evenly. A look at each side of where that would put the target
	// then spares most of the bisection's cache misses.
	if first := key(l, t); first <= target {
		const margin = 2
		guess := int(float64(uint64(target-first)) / float64(uint64(last-first)) * float64(high))
		for _, row := range [...]int{guess - margin, guess + margin} {
			if low <= row && row < high {
				narrow(row)
			}
		}
	}
	for low < high {
		narrow(int(uint(low+high) >> 1))
	}
	return low
}

// Append adds a row as the built-in append does. The caller keeps the order.
func (t Table) Append(l Layout, row Row) Table {
	if l == Key32 {
		t = binary.BigEndian.AppendUint32(t, uint32(row.Key))
	} else {
		t = binary.BigEndian.AppendUint64(t, uint64(row.Key))
	}
	return binary.BigEndian.AppendUint32(t, uint32(row.Value))
}
