package inspect

import (
	"fmt"

	"github.com/kauri/kauri/record"
)

// Depth says how closely [Verify] looks at the records in a batch.
type Depth int

const (
	// Checksums checks only each batch's CRC. It inflates only v0 and v1 wrappers, whose
	// headers give no record count.
	Checksums Depth = iota
	// Decode also checks that every record decodes.
	Decode
	// Describe also fills in a Tally's times and gaps.
	Describe
)

// A Tally counts what a log holds from its start on.
type Tally struct {
	Batches        int64
	Records        int64 // without control records
	ControlRecords int64
	Commits        int64
	Aborts         int64
	Codecs         [8]int64 // batches by record.Codec
	Formats        [3]int64 // batches by magic

	// The rest is filled in only at the depth [Describe], and if there is a record.
	First, Last      int64 // offsets
	Gaps             int64 // runs of offsets without a record, between those two
	Earliest, Latest int64 // Unix milliseconds, if Timed
	Timed            bool
	Tombstones       int64
}

func (t *Tally) empty() bool { return t.Records+t.ControlRecords == 0 }

// add counts a batch's records from the log start offset on. next is the offset that
// follows the batch before.
func (t *Tally) add(batch record.Batch, start, next int64, depth Depth) error {
	var err error
	switch {
	case batch.LastOffset() < start:
		if depth == Checksums {
			return nil
		}
		return batch.Validate(0)
	case depth == Describe || batch.BaseOffset() < start || batch.Count() < 0:
		err = t.addRecords(batch, start, next)
	default:
		if depth == Decode {
			if err := batch.Validate(0); err != nil {
				return err
			}
		}
		t.count(batch, int64(batch.Count()))
	}
	t.Batches++
	t.Codecs[batch.Codec()]++
	t.Formats[batch.Magic()]++
	if marker, ok := batch.Marker(); ok && marker.Commit {
		t.Commits++
	} else if ok {
		t.Aborts++
	}
	return err
}

func (t *Tally) count(batch record.Batch, records int64) {
	if batch.Control() {
		t.ControlRecords += records
	} else {
		t.Records += records
	}
}

func (t *Tally) addRecords(batch record.Batch, start, next int64) error {
	var cursor record.Cursor
	if err := cursor.Reset(batch, 0); err != nil {
		return err
	}
	latest := batch.MaxTimestamp()
	for r := (record.Record{}); cursor.Next(&r); {
		millis := Millis(&r)
		switch {
		case r.Offset < next:
			return fmt.Errorf("%w: it holds offset %d, which an earlier batch has passed", record.ErrCorrupt, r.Offset)
		case millis > latest:
			return fmt.Errorf("%w: offset %d: time %d is above the batch's max timestamp %d", record.ErrCorrupt, r.Offset, millis, latest)
		case r.Offset < start:
			continue
		}
		t.span(r.Offset, r.Offset)
		if millis != record.NoTimestamp {
			t.stamp(millis, millis)
		}
		if r.Value == nil {
			t.Tombstones++
		}
		t.count(batch, 1)
	}
	return cursor.Err()
}

func (t *Tally) span(first, last int64) {
	if t.empty() {
		t.First = first
	} else if first > t.Last+1 {
		t.Gaps++
	}
	t.Last = last
}

func (t *Tally) stamp(earliest, latest int64) {
	if !t.Timed {
		t.Earliest, t.Latest, t.Timed = earliest, latest, true
	}
	t.Earliest, t.Latest = min(t.Earliest, earliest), max(t.Latest, latest)
}

// merge adds the tally of the next segment.
func (t *Tally) merge(next *Tally) {
	if !next.empty() {
		t.span(next.First, next.Last)
	}
	if next.Timed {
		t.stamp(next.Earliest, next.Latest)
	}
	t.Batches += next.Batches
	t.Records += next.Records
	t.ControlRecords += next.ControlRecords
	t.Commits += next.Commits
	t.Aborts += next.Aborts
	t.Gaps += next.Gaps
	t.Tombstones += next.Tombstones
	for i, n := range next.Codecs {
		t.Codecs[i] += n
	}
	for i, n := range next.Formats {
		t.Formats[i] += n
	}
}

// Millis returns a record's time as it is stored.
func Millis(r *record.Record) int64 {
	if r.Timestamp.IsZero() {
		return record.NoTimestamp
	}
	return r.Timestamp.UnixMilli()
}
