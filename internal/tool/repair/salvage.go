package repair

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// When a batch does not read, salvage tries these in turn:
//
//  1. If it is a control marker with one damaged byte, its CRC corrects that byte.
//  2. If only its length or magic is damaged, its CRC matches at the true length.
//  3. If its stated length leads to another header or to the file's end, that one batch is
//     dropped.
//  4. Otherwise everything is dropped up to the next batch that a search finds.
//
// The search must not be misled by a record whose value is itself a batch, as when one log
// is stored in another. ownChain tells the two apart.

const chunkSize = 1 << 20

// salvage returns the stretch that starts with a batch that did not read: the mended batch,
// or the bytes to drop.
func (w *walker) salvage(position int64, fault string) (stretch, error) {
	bad := stretch{position: position, size: w.file.in.size - position, fault: fault}
	header, err := w.file.read(position, record.HeaderSize)
	if err != nil {
		return bad, err
	}
	if marker, err := w.correctMarker(position); err != nil || marker.size > 0 {
		return marker, err
	}
	if whole, err := w.reframe(position, header); err != nil || whole.size > 0 {
		return whole, err
	}

	var statedEnd int64
	if size, sizeErr := record.SizeOf(header); sizeErr == nil {
		statedEnd = position + int64(size)
		followed, err := w.startsBatch(statedEnd, record.Batch(header).Magic() != magicV2)
		if err != nil || followed || statedEnd == w.file.in.size {
			bad.size, bad.header = int64(size), header
			return bad, err
		}
	}
	if !credible(header) {
		statedEnd = position
	} else if statedEnd <= w.file.in.size {
		bad.header = header
	}
	resume, err := w.resync(position, statedEnd)
	bad.size = resume - position
	return bad, err
}

// credible reports whether bytes look like a v2 header whose fields agree with each other.
func credible(header record.Batch) bool {
	_, err := record.SizeOf(header)
	return err == nil && len(header) == record.HeaderSize && header.Magic() == magicV2 &&
		header.Count() >= 0 && int64(header.Count())-1 <= header.LastOffset()-header.BaseOffset()
}

// reframe looks for the length at which the bytes match the header's CRC. There
// is one if only the offset, the length or the magic is damaged. Otherwise the
// stretch is empty.
func (w *walker) reframe(position int64, header record.Batch) (stretch, error) {
	if len(header) < record.HeaderSize {
		return stretch{}, nil
	}
	reach := max(min(w.budget, record.DefaultLimit), chunkSize)
	end := min(position+reach, w.file.in.size)
	w.budget -= end - position

	// This is CRC-32C a byte at a time, without its final inversion, to test every length.
	want, sum := ^binary.BigEndian.Uint32(header[record.PrefixSize:]), uint32(math.MaxUint32)
	for at := position + posAttributes; at < end; at += chunkSize {
		chunk, err := w.file.read(at, min(chunkSize, end-at))
		if err != nil {
			return stretch{}, err
		}
		for i, b := range chunk {
			sum = castagnoli[byte(sum)^b] ^ sum>>8
			if sum != want {
				continue
			}
			if s, err := w.restamped(position, at+int64(i)+1-position); err != nil || s.size > 0 {
				return s, err
			}
		}
	}
	return stretch{}, nil
}

// restamped returns size bytes as one mended batch if its records decode, or else an empty
// stretch. Over millions of lengths, a CRC alone would match by chance.
func (w *walker) restamped(position, size int64) (stretch, error) {
	if size < record.HeaderSize {
		return stretch{}, nil
	}
	data, err := w.file.read(position, size)
	if err != nil {
		return stretch{}, err
	}
	batch := record.Batch(data)
	claimed := batch.BaseOffset()
	stamp(batch, 0)
	s := w.describe(position, batch)
	if s.fault != "" {
		return stretch{}, nil
	}
	if claimed < 0 || claimed >= math.MaxInt64-s.next {
		claimed = -s.next // out of every range, until its neighbours place it
	}
	s.base, s.next = claimed, claimed+s.next
	s.mended = "the batch's length or magic is damaged; its CRC shows the right ones"
	return s, nil
}

// startsBatch reports whether the bytes at position look like a header with a likely
// offset. Almost anything passes for a v0 or v1 header, so those count only if legacy is
// set.
func (w *walker) startsBatch(position int64, legacy bool) (bool, error) {
	data, err := w.file.read(position, record.HeaderSize)
	if err != nil {
		return false, err
	}
	header := record.Batch(data)
	size, sizeErr := record.SizeOf(header)
	fits := sizeErr == nil && position+int64(size) <= w.file.in.size
	if !credible(header) && (!legacy || !fits) {
		return false, nil
	}
	return header.BaseOffset() >= w.floor && header.BaseOffset()-w.floor <= segment.MaxSpan, nil
}

// resync returns where the log's own batches go on after damage, or the file's
// end. The damaged batch is believed to reach to statedEnd.
func (w *walker) resync(position, statedEnd int64) (int64, error) {
	known := min(w.place.knownStartAfter(position), w.file.in.size)
	for {
		w.reader.MoveTo(position, w.floor)
		found, err := w.reader.Resync()
		if errors.Is(err, record.ErrTooLarge) {
			found, err = true, nil
		}
		if err != nil && damage(err) == "" {
			return 0, err
		}
		start := w.reader.Position()
		if !found || start >= known {
			return known, nil
		}
		own, end, err := w.ownChain(start, statedEnd, known)
		if own || err != nil {
			return start, err
		}
		position = end - 1
	}
}

// ownChain follows the sound batches from start to their end, and reports whether they are
// the log's own and not the value of a damaged record. known is the next position at which
// one of the log's batches is known to start, or the file's end.
//
// A record goes on after its value, with its header count. So batches inside a value never
// lead exactly to known. They also lie before statedEnd, if the damaged batch's header is
// intact.
func (w *walker) ownChain(start, statedEnd, known int64) (own bool, end int64, err error) {
	var batches, next int64
	var legacy bool
	for end = start; end < known; batches++ {
		s, batch, err := w.batchAt(end)
		if err != nil {
			return false, 0, err
		}
		if batch == nil {
			break
		}
		end, next, legacy = s.end(), s.next, s.legacy
		if end-start > record.DefaultLimit && end > statedEnd {
			return true, end, nil // too long to be a value
		}
	}
	if batches == 0 || end < statedEnd {
		return false, max(end, start+1), nil
	}
	if end == known {
		return true, end, nil
	}

	// What follows is either more damage or the rest of a record. A value has its length in
	// front of it. The log's own batches are followed by the next offset, zeros or a
	// header.
	lead := min(start, binary.MaxVarintLen32)
	before, err := w.file.read(start-lead, lead)
	if err != nil {
		return false, 0, err
	}
	after, err := w.file.read(end, record.HeaderSize)
	if err != nil || bytes.HasSuffix(before, binary.AppendVarint(nil, end-start)) {
		return false, end, err
	}
	continued := bytes.HasPrefix(after, binary.BigEndian.AppendUint64(nil, uint64(next)))
	zeroed := bytes.Equal(after, make([]byte, record.HeaderSize))
	followed, err := w.startsBatch(end, legacy)
	return continued || zeroed || followed || batches > 1, end, err
}
