package state

import (
	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/segment"
)

// Segment is what the log remembers of a segment that is not being written.
type Segment struct {
	segment.Summary
	Until        int64 // the next segment's base; above Next if compaction or a copy left a gap
	IndexSum     uint64
	TimeIndexSum uint64
}

const segmentSize = 13 * 8

// Describe returns the entry for the batches in x.
func Describe(x *segment.Indexer, until int64) Segment {
	files := x.Files()
	return Segment{
		Summary: x.Summary(), Until: until,
		IndexSum: xxhash.Sum64(files.Index), TimeIndexSum: xxhash.Sum64(files.TimeIndex),
	}
}

// Vouches reports whether the two index files are the ones that were described.
func (s Segment) Vouches(files segment.Files) bool {
	return xxhash.Sum64(files.Index) == s.IndexSum && xxhash.Sum64(files.TimeIndex) == s.TimeIndexSum
}

func (s *Segment) appendTo(dst []byte) []byte {
	return appendInts(dst, s.Base, s.Next, s.Size, s.FirstTimestamp, s.MaxTimestamp, s.MaxTimestampOffset,
		s.DeleteHorizon, s.Aborts, s.OpenSince, int64(s.HeaderSum), s.Until, int64(s.IndexSum), int64(s.TimeIndexSum))
}

func (s *Segment) readFrom(data []byte) []byte {
	var headerSum, indexSum, timeIndexSum int64
	data = readInts(data, &s.Base, &s.Next, &s.Size, &s.FirstTimestamp, &s.MaxTimestamp, &s.MaxTimestampOffset,
		&s.DeleteHorizon, &s.Aborts, &s.OpenSince, &headerSum, &s.Until, &indexSum, &timeIndexSum)
	s.HeaderSum, s.IndexSum, s.TimeIndexSum = uint32(headerSum), uint64(indexSum), uint64(timeIndexSum)
	return data
}

// WriteIndexes replaces a segment's index files. Kafka rebuilds all three when
// .index is absent and trusts them when it is there, so that one comes last.
func (d Dir) WriteIndexes(base int64, files segment.Files) error {
	var err error
	if txnIndex := segment.Name(base, segment.TxnIndexExt); len(files.TxnIndex) > 0 {
		err = d.Replace(txnIndex, files.TxnIndex)
	} else {
		err = d.Remove(txnIndex)
	}
	if err != nil {
		return err
	}
	if err := d.Replace(segment.Name(base, segment.TimeIndexExt), files.TimeIndex); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	return d.Replace(segment.Name(base, segment.IndexExt), files.Index)
}

// RemoveIndexes unlinks a segment's index files, .index first.
func (d Dir) RemoveIndexes(base int64) error {
	for _, ext := range [...]string{segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt} {
		if err := d.Remove(segment.Name(base, ext)); err != nil {
			return err
		}
	}
	return nil
}

// RemoveSegment unlinks a segment's files.
func (d Dir) RemoveSegment(base int64) error {
	if err := d.RemoveIndexes(base); err != nil {
		return err
	}
	return d.Remove(segment.Name(base, segment.LogExt))
}
