package segment

import (
	"fmt"
	"hash/crc32"

	"github.com/kauri/kauri/record"
)

// CheckBytes steps over the batches that start within the next size bytes, and checks
// each as [Reader.Next] does. It never holds a whole batch, so it needs only the
// Reader's one buffer and applies no limit to a batch's size.
//
// checkHeader, which may be nil, sees the header of each batch whose CRC holds. Its
// error is reported as damage in that batch.
func (r *Reader) CheckBytes(size int64, checkHeader func(header record.Batch) error) error {
	end := min(r.position+size, r.source.Size)
	// Reading ahead past the last batch would copy bytes that nobody looks at.
	r.window.end, r.window.ahead = min(end+record.HeaderSize, r.source.Size), fullRead
	defer func() { r.window.end = r.source.Size }()

	header := make(record.Batch, 0, record.HeaderSize)
	for r.position < end {
		peeked, err := r.Peek()
		if err != nil {
			return err
		}
		header = append(header[:0], peeked...)
		r.window.end = max(r.window.end, r.position+int64(r.batchSize))
		sum, covered, err := r.computeCRC(header)
		switch {
		case err != nil:
			return err
		case covered < r.batchSize:
			return r.endsEarly(covered)
		case sum != header.CRC():
			r.next = header.BaseOffset() // for the error; after a seek the Reader knows only a lower bound
			return r.corrupt(fmt.Errorf("%w: stored CRC is %08x, computed CRC is %08x", record.ErrCorrupt, header.CRC(), sum))
		}
		if checkHeader != nil {
			if err := checkHeader(header); err != nil {
				return r.corrupt(err)
			}
		}
		r.advance(header)
	}
	return nil
}

// computeCRC computes the CRC of the batch that Peek last accepted, one buffer at a time.
// covered is how much of the batch the file holds. header must be a copy, since the window
// moves on.
func (r *Reader) computeCRC(header record.Batch) (sum uint32, covered int, err error) {
	const crcStart, legacyCRCStart = 21, 16
	table, covered := castagnoli, crcStart
	if header.Magic() < 2 {
		table, covered = crc32.IEEETable, legacyCRCStart
	}
	for covered < r.batchSize {
		piece, err := r.window.upTo(r.position+int64(covered), r.position+int64(r.batchSize))
		if len(piece) == 0 {
			return sum, covered, err
		}
		sum = crc32.Update(sum, table, piece)
		covered += len(piece)
	}
	return sum, covered, nil
}
