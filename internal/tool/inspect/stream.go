package inspect

import (
	"errors"
	"io"

	"github.com/kauri/kauri/internal/store/txnindex"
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
