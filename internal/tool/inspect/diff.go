package inspect

import (
	"bytes"
	"hash/maphash"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
)

// A Comparison is the result of [Diff]. Its arrays follow the order of the logs.
type Comparison struct {
	Starts, Ends [2]int64 // Ends is set only if there is no Difference
	Same         int64    // records that both hold
	Compacted    [2]int64 // records that a log lacks, as compaction explains
	Difference   *Difference
}

// A Difference is the lowest offset at which two logs disagree.
type Difference struct {
	Offset int64
	// Field names what differs in a record that both hold. If it is empty, the
	// log numbered Lacking has no record there, and Reason says why it should.
	Field   string
	Lacking int
	Reason  string
}

// maxDebts bounds Diff's memory, to some 50 MiB.
const maxDebts = 400_000

// Diff compares two copies of a log record by record, from the higher of their
// starts to the lower of their ends.
//
// A copy may lack a record only if compaction could have dropped it: a later
// record within that copy's range has its key, or it was aborted, or it is a
// tombstone or a marker that has nothing left to act on in that copy. Each
// lacking record is thus a debt until a later one settles it. When the debts
// fill their table, the pass only settles them, and the next takes on more.
func Diff(a, b *Log) (Comparison, error) { return diff(a, b, maxDebts) }

type differ struct {
	logs     [2]*Log
	from     int64
	capacity int
	seed     maphash.Seed
	aborted  []aborts // of both logs, read at the first need

	result Comparison
	debts  [2]map[uint64]debt // by lacking log and hash of the key
	low    int64              // earlier passes have judged the offsets below this
	high   int64              // this pass judges those below this
}

type debt struct {
	offset    int64
	tombstone bool
}

func diff(a, b *Log, capacity int) (Comparison, error) {
	d := &differ{logs: [2]*Log{a, b}, from: max(a.start, b.start), capacity: capacity, seed: maphash.MakeSeed()}
	d.result.Starts = [2]int64{a.start, b.start}
	for d.low != math.MaxInt64 && d.result.Difference == nil {
		d.high, d.debts = math.MaxInt64, [2]map[uint64]debt{{}, {}}
		if err := d.pass(); err != nil {
			return d.result, err
		}
		for side := range d.logs {
			if err := d.collect(side); err != nil {
				return d.result, err
			}
		}
		d.low = d.high
	}
	return d.result, nil
}

func (d *differ) pass() (err error) {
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
		if offset >= d.high && len(d.debts[0])+len(d.debts[1]) == 0 {
			return nil
		}
		if err := d.settle(s, sides); err != nil {
			return err
		}
		shared, judged := !other.ended && other.record.Offset == offset, d.low <= offset && offset < d.high
		if judged && shared {
			d.compare(s, other)
		} else if judged && other.covers(offset) {
			err = d.excuse(s, other, 1-holder)
		}
		if err == nil && shared {
			err = other.advance()
		}
		if err == nil {
			err = s.advance()
		}
		if err != nil {
			return err
		}
	}
	d.result.Ends = [2]int64{sides[0].reader.end, sides[1].reader.end}
	return nil
}

func (d *differ) differ(found Difference) {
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
	d.differ(Difference{Offset: x.Offset, Field: field})
}

func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

// settle clears the debts for the key of s's record.
func (d *differ) settle(s *stream, sides [2]*stream) error {
	if len(d.debts[0])+len(d.debts[1]) == 0 || s.record.Key == nil || s.batch.Control() {
		return nil
	}
	if aborted, err := d.isAborted(s); aborted || err != nil {
		return err
	}
	key := maphash.Bytes(d.seed, s.record.Key)
	for side, debts := range d.debts {
		if sides[side].covers(s.record.Offset) {
			delete(debts, key)
		}
	}
	return nil
}

// excuse judges the record of s that other, the log numbered side, lacks.
func (d *differ) excuse(s, other *stream, side int) error {
	r := &s.record
	aborted, err := d.isAborted(s)
	if err != nil {
		return err
	}
	var reason string
	switch {
	case s.batch.Control() && !s.batch.Transactional():
		reason = "it is a control record"
	case s.batch.Control() && other.open[s.batch.Producer().ID]:
		reason = "it is the marker of a transaction whose records remain"
	case s.batch.Control(), aborted:
	case r.Key == nil:
		reason = "it has no key"
	case len(d.debts[0])+len(d.debts[1]) >= d.capacity:
		d.high = r.Offset
		return nil
	default:
		d.debts[side][maphash.Bytes(d.seed, r.Key)] = debt{r.Offset, r.Value == nil}
	}
	if reason != "" {
		d.differ(Difference{Offset: r.Offset, Lacking: side, Reason: reason})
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
	return d.aborted[0].hold(producer, s.record.Offset) || d.aborted[1].hold(producer, s.record.Offset), nil
}

// collect calls in the debts of one log that no later record settled.
func (d *differ) collect(side int) error {
	debts, last := d.debts[side], int64(-1)
	for key, owed := range debts {
		if owed.tombstone {
			last = max(last, owed.offset)
			continue
		}
		d.differ(Difference{Offset: owed.offset, Lacking: side, Reason: "no later record has its key"})
		delete(debts, key)
	}
	if last < 0 {
		return nil
	}
	// A tombstone goes only after every earlier value of its key.
	s := newStream(d.logs[side], 0)
	defer s.reader.Close()
	err := s.advance()
	for ; err == nil && !s.ended && s.record.Offset < last; err = s.advance() {
		owed, ok := debts[maphash.Bytes(d.seed, s.record.Key)]
		if ok && s.record.Offset < owed.offset && s.record.Key != nil && s.record.Value != nil && !s.batch.Control() {
			d.differ(Difference{Offset: owed.offset, Lacking: side, Reason: "it is a tombstone, and the value that it deletes remains"})
		}
	}
	return err
}
