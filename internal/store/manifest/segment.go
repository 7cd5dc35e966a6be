package manifest

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/segment"
)

// Segment is what the mark or the segment list records of a segment. The checksums let a
// reader trust the index files without reading the batches.
type Segment struct {
	segment.Summary
	Until        int64  // the next segment's base offset; above Next if there is a gap in between
	IndexSum     uint64 // of the .index file
	TimeIndexSum uint64 // of the .timeindex and .txnindex files, end to end
}

const segmentSize = 13 * 8

// Describe returns the entry for the batches in x.
func Describe(x *segment.Indexer, until int64) Segment {
	return DescribeFiles(x.Summary(), until, x.Files())
}

// DescribeFiles returns the entry for a segment that has the given index files.
func DescribeFiles(summary segment.Summary, until int64, files segment.Files) Segment {
	return Segment{summary, until, xxhash.Sum64(files.Index), sumOfTimesAndAborts(files)}
}

var noBatches = segment.NewIndexer(0, nil).Summary()

// Empty returns the entry for a segment of which no batch and no index is known.
func Empty(base int64) Segment {
	empty := Segment{Summary: noBatches}
	empty.Base, empty.Next = base, base
	return empty
}

// Holds reports whether found can be a summary of the batches that s describes. It ignores
// OpenSince, which also depends on earlier segments.
func (s Segment) Holds(found segment.Summary) bool {
	found.OpenSince = s.OpenSince
	return found == s.Summary
}

// Vouches reports whether all three index files are the ones that were described.
func (s Segment) Vouches(files segment.Files) bool {
	return s.VouchesForOffsets(files) && s.VouchesForTimesAndAborts(files)
}

// VouchesForOffsets is [Segment.Vouches] for the .index file alone.
func (s Segment) VouchesForOffsets(files segment.Files) bool {
	return xxhash.Sum64(files.Index) == s.IndexSum
}

// VouchesForTimesAndAborts is [Segment.Vouches] for the .timeindex and .txnindex files.
func (s Segment) VouchesForTimesAndAborts(files segment.Files) bool {
	return sumOfTimesAndAborts(files) == s.TimeIndexSum
}

func sumOfTimesAndAborts(files segment.Files) uint64 {
	sum := xxhash.New()
	_, _ = sum.Write(files.TimeIndex) // it cannot fail
	_, _ = sum.Write(files.TxnIndex)
	return sum.Sum64()
}

func (s *Segment) appendTo(dst []byte) []byte {
	return appendInts(dst, s.Base, s.Next, s.Size, s.FirstTimestamp, s.MaxTimestamp, s.MaxTimestampOffset,
		s.DeleteHorizon, s.Aborts, s.OpenSince, int64(s.HeaderSum), s.Until, int64(s.IndexSum), int64(s.TimeIndexSum))
}

func (s *Segment) readFrom(data []byte) {
	var headerSum, indexSum, timeIndexSum int64
	readInts(data, &s.Base, &s.Next, &s.Size, &s.FirstTimestamp, &s.MaxTimestamp, &s.MaxTimestampOffset,
		&s.DeleteHorizon, &s.Aborts, &s.OpenSince, &headerSum, &s.Until, &indexSum, &timeIndexSum)
	s.HeaderSum, s.IndexSum, s.TimeIndexSum = uint32(headerSum), uint64(indexSum), uint64(timeIndexSum)
}

// WriteIndexes replaces a segment's index files. Kafka rebuilds all three when .index is
// absent and trusts all three when it is there, so .index is written last.
func (d Dir) WriteIndexes(base int64, files segment.Files) error {
	var err error
	log := LogName(base)
	if txnIndex := segment.Name(base, segment.TxnIndexExt); len(files.TxnIndex) > 0 {
		err = d.Replace(txnIndex, files.TxnIndex, log)
	} else {
		err = d.Remove(txnIndex)
	}
	if err != nil {
		return err
	}
	if err := d.Replace(segment.Name(base, segment.TimeIndexExt), files.TimeIndex, log); err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	return d.Replace(segment.Name(base, segment.IndexExt), files.Index, log)
}

// IndexNames returns the names of a segment's index files.
func IndexNames(base int64) []string {
	return []string{
		segment.Name(base, segment.IndexExt), segment.Name(base, segment.TimeIndexExt), segment.Name(base, segment.TxnIndexExt),
	}
}

// RemoveIndexes is [Dir.RemoveAll] for a segment's index files.
func (d Dir) RemoveIndexes(base int64) error { return d.RemoveAll(IndexNames(base)) }

// RemoveSegment is [Dir.RemoveAll] for a segment's files.
func (d Dir) RemoveSegment(base int64) error {
	return d.RemoveAll(append(IndexNames(base), LogName(base)))
}

// RemoveAll unlinks the .index files among names, syncs the directory, and then
// unlinks the rest, last first. Unlinks can reach the disk in any order, and an
// .index that outlived the other indexes would have Kafka take them for empty.
func (d Dir) RemoveAll(names []string) error {
	if len(names) == 0 {
		return nil
	}
	var rest []string
	for _, name := range names {
		if !strings.HasSuffix(name, segment.IndexExt) {
			rest = append(rest, name)
		} else if err := d.Remove(name); err != nil {
			return err
		}
	}
	if err := d.Sync(); err != nil {
		return err
	}
	for _, name := range slices.Backward(rest) {
		if err := d.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
