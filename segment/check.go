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
		header = append(header[:0], peeked...) // the window moves on while the CRC is computed
		r.window.end = max(r.window.end, r.position+int64(r.batchSize))
		if err := r.checkCRCInPieces(header); err != nil {
			return err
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

// checkCRCInPieces checks the batch that Peek last accepted, one buffer at a time.
func (r *Reader) checkCRCInPieces(header record.Batch) error {
	const firstCovered, firstCoveredLegacy = 21, 16
	table, from := castagnoli, r.position+firstCovered
	if header.Magic() < 2 {
		table, from = crc32.IEEETable, r.position+firstCoveredLegacy
	}
	var sum uint32
	for end := r.position + int64(r.batchSize); from < end; {
		piece, err := r.window.upTo(from, end)
		if err != nil {
			return err
		}
		if len(piece) == 0 {
			return r.endsEarly(int(from - r.position))
		}
		sum = crc32.Update(sum, table, piece)
		from += int64(len(piece))
	}
	if sum != header.CRC() {
		r.next = header.BaseOffset() // for the error; after a seek the Reader knows only a lower bound
		return r.corrupt(fmt.Errorf("%w: stored CRC is %08x, computed CRC is %08x", record.ErrCorrupt, header.CRC(), sum))
	}
	return nil
}

// upTo returns some of the bytes from position to end: those that the window holds,
// or else those of one more read. It returns none if the file ends at position.
func (w *window) upTo(position, end int64) ([]byte, error) {
	if position < w.start || position >= w.start+int64(len(w.data)) {
		if err := w.fill(position, 1); err != nil {
			return nil, err
		}
	}
	held := w.data[position-w.start:]
	return held[:min(int64(len(held)), end-position)], nil
}
