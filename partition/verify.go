package partition

import (
	"errors"
	"io"

	"github.com/kauri/kauri/record"
)

// Verify reads about maxBytes of batches from an offset, and checks their CRCs and
// offsets without decoding a record. It returns the offset to go on from, which at
// the log's end is that end, and the bytes read. check, which may be nil, sees each
// batch, and its error is reported as damage there.
func (l *Log) Verify(from, maxBytes int64, check func(record.Batch) error) (next, read int64, err error) {
	err = l.read(func(v view) error {
		if next, read = from, 0; from < v.start || from > v.summary.Next {
			return outOfRange(from, v.start, v.summary.Next)
		}
		p := v.partAt(from)
		batches, err := l.openPass(&v, p)
		if err != nil {
			return err
		}
		defer batches.close()
		for err = batches.SeekOffset(from); err == nil && (read < maxBytes || read == 0); {
			var batch record.Batch
			if batch, err = batches.Next(); err != nil {
				break
			}
			if check != nil {
				if err := check(batch); err != nil {
					return batches.undecodable(batch, err)
				}
			}
			next, read = batch.LastOffset()+1, read+int64(len(batch))
		}
		if errors.Is(err, io.EOF) {
			_, next = v.extent(p)
			return nil
		}
		return err
	})
	return next, read, err
}
