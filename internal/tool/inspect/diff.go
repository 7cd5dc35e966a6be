package inspect

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A Comparison is the result of [Diff]. Its arrays follow the order of the logs.
type Comparison struct {
	Starts, Ends [2]int64 // Ends is set only if there is no Difference
	Same         int64    // records that both hold
	Compacted    [2]int64 // records that each log lacks and that compaction can explain
	Difference   *Difference
}

// A Difference is the lowest offset at which two logs disagree.
type Difference struct {
	Offset int64
	// Field names what differs in a record that both logs hold. If it is empty, the log
	// numbered Lacking has no record there, and Reason says why compaction cannot explain
	// that.
	Field   string
	Lacking int
	Reason  string
}

// maxUnexplained bounds Diff's memory, to some 50 MiB.
const maxUnexplained = 400_000

// Diff compares two copies of a log record by record, from the higher of their start
// offsets to the lower of their end offsets.
//
// A copy may lack a record only if compaction could have dropped it: a later record within
// that copy's range has its key, or it was aborted, or it is a tombstone or a marker that
// has nothing left to act on in that copy.
//
// So Diff merges the two logs by offset, and remembers the key of each missing record until
// a later record with that key explains it. Keys still unexplained at the end are
// differences. If the table of keys fills up, the pass takes no new ones and only explains
// those that it has. The next pass goes on from the offset at which the table filled.
func Diff(a, b *Log) (Comparison, error) { return diff(a, b, maxUnexplained) }

type differ struct {
	logs     [2]*Log
	from     int64
	capacity int
	seed     maphash.Seed
	aborted  []txnindex.Set // of both logs, read at the first need

	result      Comparison
	unexplained [2]map[uint64]missingRecord // by the log that lacks the record, and the hash of its key
	low         int64                       // earlier passes have judged the offsets below this
	high        int64                       // this pass judges the offsets from low up to this
}

type missingRecord struct {
	offset    int64
	tombstone bool
}

func diff(a, b *Log, capacity int) (Comparison, error) {
	d := &differ{logs: [2]*Log{a, b}, from: max(a.start, b.start), capacity: capacity, seed: maphash.MakeSeed()}
	d.result.Starts = [2]int64{a.start, b.start}
	for d.low != math.MaxInt64 && d.result.Difference == nil {
		d.high, d.unexplained = math.MaxInt64, [2]map[uint64]missingRecord{{}, {}}
		if err := d.pass(); err != nil {
			return d.result, err
		}
		for side := range d.logs {
			if err := d.reportUnexplained(side); err != nil {
				return d.result, err
			}
		}
		d.low = d.high
	}
	return d.result, nil
}

func (d *differ) pass() error {
	var sides [2]*stream
	for i, l := range d.logs {
		sides[i] = newStream(l, d.from)
		defer sides[i].reader.Close()
		if err := sides[i].advance(); err != nil {
			return err
		}
	}
	for !sides[0].ended || !sides[1].ended {
		holder := 0
		if sides[0].ended || !sides[1].ended && sides[1].record.Offset < sides[0].record.Offset {
			holder = 1
		}
		s, other := sides[holder], sides[1-holder]
		offset := s.record.Offset
		if offset >= d.high && d.countUnexplained() == 0 {
			return nil
		}
		if err := d.explainBy(s, sides); err != nil {
			return err
		}
		shared, judged := !other.ended && other.record.Offset == offset, d.low <= offset && offset < d.high
		if judged && shared {
			d.compare(s, other)
		} else if judged && other.covers(offset) {
			if err := d.noteMissing(s, other, 1-holder); err != nil {
				return err
			}
		}
		if shared {
			if err := other.advance(); err != nil {
				return err
			}
		}
		if err := s.advance(); err != nil {
			return err
		}
	}
	d.result.Ends = [2]int64{sides[0].reader.end, sides[1].reader.end}
	return nil
}

func (d *differ) countUnexplained() int { return len(d.unexplained[0]) + len(d.unexplained[1]) }

// report keeps the difference with the lowest offset. Nothing above that need be judged.
func (d *differ) report(found Difference) {
	if d.result.Difference == nil || found.Offset < d.result.Difference.Offset {
		d.result.Difference, d.high = &found, found.Offset
	}
}

func (d *differ) compare(a, b *stream) {
	x, y := &a.record, &b.record
	var field string
	switch {
	case a.batch.Control() != b.batch.Control():
		field = "kind"
	case a.batch.Control() && !bytes.Equal(x.Key, y.Key):
		field = "marker"
	case !sameBytes(x.Key, y.Key):
		field = "key"
	case !sameBytes(x.Value, y.Value):
		field = "value"
	case !slices.EqualFunc(x.Headers, y.Headers, func(g, h record.Header) bool { return g.Key == h.Key && sameBytes(g.Value, h.Value) }):
		field = "headers"
	case !x.Timestamp.Equal(y.Timestamp):
		field = "timestamp"
	case a.batch.Transactional() != b.batch.Transactional() || a.batch.Transactional() && a.batch.Producer().ID != b.batch.Producer().ID:
		field = "transaction"
	default:
		d.result.Same++
		return
	}
	d.report(Difference{Offset: x.Offset, Field: field})
}

func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// explainBy forgets the missing records that s's record supersedes.
func (d *differ) explainBy(s *stream, sides [2]*stream) error {
	if d.countUnexplained() == 0 || s.record.Key == nil || s.batch.Control() {
		return nil
	}
	if aborted, err := d.isAborted(s); aborted || err != nil {
		return err
	}
	key := maphash.Bytes(d.seed, s.record.Key)
	for side, unexplained := range d.unexplained {
		if sides[side].covers(s.record.Offset) {
			delete(unexplained, key)
		}
	}
	return nil
}

// noteMissing takes a record of s that other, the log numbered side, lacks.
func (d *differ) noteMissing(s, other *stream, side int) error {
	r := &s.record
	aborted, err := d.isAborted(s)
	if err != nil {
		return err
	}
	_, stillOpen := other.open[s.batch.Producer().ID]
	var reason string
	switch {
	case s.batch.Control() && !s.batch.Transactional():
		reason = "it is a control record"
	case s.batch.Control() && stillOpen:
		reason = "it is the marker of a transaction whose records remain"
	case s.batch.Control(), aborted:
	case r.Key == nil:
		reason = "it has no key"
	case d.countUnexplained() >= d.capacity:
		d.high = r.Offset
		return nil
	default:
		d.unexplained[side][maphash.Bytes(d.seed, r.Key)] = missingRecord{r.Offset, r.Value == nil}
	}
	if reason != "" {
		d.report(Difference{Offset: r.Offset, Lacking: side, Reason: reason})
	} else {
		d.result.Compacted[side]++
	}
	return nil
}

func (d *differ) isAborted(s *stream) (bool, error) {
	if !s.batch.Transactional() {
		return false, nil
	}
	for _, l := range d.logs[len(d.aborted):] {
		found, err := readAborts(l, d.from)
		if err != nil {
			return false, err
		}
		d.aborted = append(d.aborted, found)
	}
	producer := s.batch.Producer().ID
	return d.aborted[0].Contains(producer, s.record.Offset) || d.aborted[1].Contains(producer, s.record.Offset), nil
}

// reportUnexplained reports the records that one log lacks and no later record explained.
func (d *differ) reportUnexplained(side int) error {
	unexplained, last := d.unexplained[side], int64(-1)
	for key, missing := range unexplained {
		if missing.tombstone {
			last = max(last, missing.offset)
			continue
		}
		d.report(Difference{Offset: missing.offset, Lacking: side, Reason: "no later record has its key"})
		delete(unexplained, key)
	}
	if last < 0 {
		return nil
	}
	// Compaction drops a tombstone only after every earlier value of its key, so look for one.
	s := newStream(d.logs[side], 0)
	defer s.reader.Close()
	err := s.advance()
	for ; err == nil && !s.ended && s.record.Offset < last; err = s.advance() {
		missing, ok := unexplained[maphash.Bytes(d.seed, s.record.Key)]
		if ok && s.record.Offset < missing.offset && s.record.Key != nil && s.record.Value != nil && !s.batch.Control() {
			d.report(Difference{Offset: missing.offset, Lacking: side, Reason: "it is a tombstone, and the value that it deletes remains"})
		}
	}
	return err
}

// A stream is one side of a comparison: a log's records, control ones included.
type stream struct {
	reader *Reader
	batch  Batch
	cursor record.Cursor
	record record.Record
	ended  bool
	open   segment.Transactions // among the records passed
}

// newStream stands before the first record at or after from.
func newStream(l *Log, from int64) *stream {
	return &stream{reader: l.NewReader(From(from)), open: segment.Transactions{}}
}

// advance moves to the next record. It fails at any damage, since nothing can be said of
// the records that the damage hides.
func (s *stream) advance() (err error) {
	if s.batch.Batch != nil {
		s.open.Add(s.batch.Batch)
	}
	for !s.cursor.Next(&s.record) {
		if err := s.cursor.Err(); err != nil {
			return s.batch.Blame(err)
		}
		s.batch, err = s.reader.Next()
		if errors.Is(err, io.EOF) {
			s.ended = true
			if faults := s.reader.Unreported(); len(faults) > 0 {
				return faults[0]
			}
			return nil
		}
		if err != nil {
			return err
		}
		if err := s.cursor.Reset(s.batch.Batch, 0); err != nil {
			return s.batch.Blame(err)
		}
		s.cursor.SkipTo(s.reader.Floor())
	}
	return nil
}

// covers reports whether the log's end lies beyond an offset that the stream has reached.
func (s *stream) covers(offset int64) bool { return !s.ended || offset < s.reader.end }

// readAborts finds a log's aborted transactions by reading it from an offset on.
func readAborts(l *Log, from int64) (found txnindex.Set, err error) {
	reader := l.NewReader(From(from))
	defer reader.Close()
	open := segment.Transactions{}
	for {
		batch, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return found, err
		}
		if aborted, ok := open.Add(batch.Batch); ok {
			found.Add(aborted.ProducerID, aborted.FirstOffset, aborted.LastOffset)
		}
	}
}
