package partition

import (
	"errors"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Verify reads about maxBytes of batches from an offset, and checks their CRCs and
// offsets without decoding a record. It returns the offset to go on from, which at
// the log's end is that end, and the bytes read. check, which may be nil, sees each
// batch, and its error is reported as damage there.
func (l *Log) Verify(from, maxBytes int64, check func(record.Batch) error) (next, read int64, err error) {
	err = l.read(func(v view) error {
		next, read = from, 0
		if from < v.start || from > v.summary.Next {
			return outOfRange(from, v.start, v.summary.Next)
		}
		seg := v.segmentAt(from)
		batches, err := v.open(seg)
		if err != nil {
			return err
		}
		defer batches.close()
		if err := batches.SeekOffset(from); err != nil {
			return err
		}
		for read < maxBytes || read == 0 {
			batch, err := batches.Next()
			if errors.Is(err, io.EOF) {
				_, next = v.extent(seg)
				break
			}
			if err != nil {
				return err
			}
			if check != nil {
				if err := check(batch); err != nil {
					return batches.undecodable(batch, err)
				}
			}
			next, read = batch.LastOffset()+1, read+int64(len(batch))
		}
		return nil
	})
	return next, read, err
}

// VerifySegment reads the whole segment that holds an offset, and compares it with
// what the log recorded as it was written. Unlike any other read, that shows a change
// to a batch's leader epoch, which no CRC covers. It cannot tell which batch changed.
func (l *Log) VerifySegment(offset int64) error {
	return l.read(func(v view) error {
		seg := v.segmentAt(offset)
		h, err := v.cache.pin(seg)
		if err != nil {
			return err
		}
		defer h.release()
		written, _ := v.extent(seg)
		source := l.dir.source(h.file, h.path, written.Base, written.Size)
		return scanUpTo(segment.NewIndexer(written.Base, nil), source, manifest.Segment{Summary: *written})
	})
}
