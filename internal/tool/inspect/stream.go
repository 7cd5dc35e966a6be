package inspect

import (
	"errors"
	"io"
	"sort"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A stream is one side of a comparison: a log's records, control ones included.
type stream struct {
	reader *Reader
	batch  Batch
	cursor record.Cursor
	record record.Record
	ended  bool
	open   map[int64]bool // producers with a record passed and no marker since
}

// newStream stands before the first record.
func newStream(l *Log, from int64) *stream {
	bounds := Everything()
	bounds.From = from
	return &stream{reader: l.NewReader(bounds), open: map[int64]bool{}}
}

// advance fails at any damage, since nothing can be said of what it hides.
func (s *stream) advance() (err error) {
	if s.batch.Batch != nil && s.batch.Transactional() {
		if s.batch.Control() {
			delete(s.open, s.batch.Producer().ID)
		} else {
			s.open[s.batch.Producer().ID] = true
		}
	}
	for !s.cursor.Next(&s.record) {
		if err := s.cursor.Err(); err != nil {
			return s.batch.Blame(err)
		}
		if s.batch, err = s.reader.Next(); errors.Is(err, io.EOF) {
			s.ended = true
			if faults := s.reader.Unreported(); len(faults) > 0 {
				return faults[0]
			}
			return nil
		} else if err != nil {
			return err
		}
		if err := s.cursor.Reset(s.batch.Batch, 0); err != nil {
			return s.batch.Blame(err)
		}
		s.cursor.SkipTo(s.reader.Floor())
	}
	return nil
}

// covers reports whether the log reaches an offset that it has no record below.
func (s *stream) covers(offset int64) bool { return !s.ended || offset < s.reader.end }

// aborts holds each producer's aborted transactions, in order.
type aborts map[int64][]offsetRange

type offsetRange struct{ first, last int64 }

func readAborts(l *Log, from int64) (aborts, error) {
	bounds := Everything()
	bounds.From = from
	reader := l.NewReader(bounds)
	defer reader.Close()
	found, open := aborts{}, segment.Transactions{}
	for {
		batch, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return nil, err
		}
		if aborted, ok := open.Add(batch.Batch); ok {
			found[aborted.ProducerID] = append(found[aborted.ProducerID], offsetRange{aborted.FirstOffset, aborted.LastOffset})
		}
	}
}

func (a aborts) hold(producer, offset int64) bool {
	ranges := a[producer]
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].last >= offset })
	return i < len(ranges) && ranges[i].first <= offset
}
