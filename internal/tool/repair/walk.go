package repair

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// largestBatch lifts the limit on a batch's size, for batches whose CRC is known to hold.
const largestBatch = math.MaxInt32

// The fields of a v2 header that its CRC leaves out.
const (
	posLength     = 8
	posEpoch      = 12
	posMagic      = 16
	posAttributes = 21 // where the CRC's cover starts
	magicV2       = 2
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A stretch is a range of a file. It is either a run, which is sound batches whose offsets
// continue each other, or bytes that cannot be kept.
type stretch struct {
	position, size int64
	fault          string // why it is dropped, or "" for a run

	base, next int64 // a run claims the offsets in [base, next)
	batches    int64
	firstSpan  int64  // how many offsets its first batch covers
	legacy     bool   // its first batch is in format v0 or v1
	gaps       bool   // it is several runs that fold has joined
	confirmed  bool   // something besides its own header confirms its offsets
	mended     string // what was put right, in a run of one batch

	epoch     *int32       // the mended batch's leader epoch, if that is put right
	corrected record.Batch // the mended batch, if bytes under its CRC were corrected
	header    record.Batch // of dropped bytes that are framed like one batch
}

func (s *stretch) end() int64    { return s.position + s.size }
func (s *stretch) changed() bool { return s.fault != "" || s.mended != "" }
func (s *stretch) span() int64   { return s.next - s.base }

// withEpoch gives the stretch's one batch another leader epoch, unless the batch has none,
// and returns the header that the batch will then have.
func (s *stretch) withEpoch(batch record.Batch, epoch int32) record.Batch {
	if found := batch.LeaderEpoch(); found == epoch || found == noEpoch {
		return batch
	}
	s.mended = fmt.Sprintf("the batch's leader epoch is damaged; it was %d and will be put right", epoch)
	s.epoch = &epoch
	header := slices.Clone(batch[:record.HeaderSize])
	header.SetLeaderEpoch(epoch)
	return header
}

// stamp rewrites the base offset, length and magic of a v2 batch, which no CRC covers.
func stamp(batch record.Batch, base int64) {
	batch[posMagic] = magicV2
	binary.BigEndian.PutUint32(batch[posLength:], uint32(len(batch)-posEpoch))
	batch.SetBaseOffset(base)
}

// A walker divides one file into stretches.
type walker struct {
	file   content
	reader *segment.Reader
	cursor record.Cursor
	place  *placer

	stretches []stretch
	headerSum uint32 // as in segment.Summary, of the bytes that were stored
	floor     int64  // no batch that is worth finding starts below this offset
	budget    int64  // bytes that reframe may still read, which keeps the walk linear
}

// walk divides a file. If epochAt is set, the stored batches get the leader epochs that it gives.
func walk(file content, place *placer, epochAt func(offset int64) int32) (*walker, error) {
	w := &walker{file: file, reader: segment.NewReader(file.source(0)), place: place, floor: file.in.base, budget: 2 * file.in.size}
	defer w.reader.Release()
	for position := int64(0); position < file.in.size; {
		s, batch, err := w.batchAt(position)
		if err == nil && batch == nil {
			s, err = w.salvage(position, s.fault)
		}
		if err != nil {
			return nil, err
		}
		if stored := file.in.stored; batch != nil && stored != nil && position < stored.Size {
			if epochAt != nil {
				batch = s.withEpoch(batch, epochAt(batch.LastOffset()))
			}
			w.headerSum = crc32.Update(w.headerSum, castagnoli, batch[:posMagic])
		}
		w.add(s)
		position = s.end()
	}
	return w, nil
}

// batchAt returns the batch at a position if its CRC holds, and otherwise nil. The stretch
// has a fault if the CRC fails or the records do not decode.
func (w *walker) batchAt(position int64) (stretch, record.Batch, error) {
	w.reader.MoveTo(position, 0)
	batch, err := w.reader.Next()
	if errors.Is(err, record.ErrTooLarge) {
		// The CRC has confirmed the length, so a buffer of that size is justified.
		if batch, err = w.reader.Peek(); err == nil {
			batch, err = w.file.read(position, int64(batch.Size()))
		}
	}
	if fault := damage(err); fault != "" {
		return stretch{fault: fault}, nil, nil
	}
	if err != nil {
		return stretch{}, nil, err
	}
	return w.describe(position, batch), batch, nil
}

func (w *walker) describe(position int64, batch record.Batch) stretch {
	s := stretch{
		position: position, size: int64(len(batch)), batches: 1,
		base: batch.BaseOffset(), next: batch.LastOffset() + 1, legacy: batch.Magic() != magicV2,
	}
	var r record.Record
	_ = w.cursor.Reset(batch, record.DefaultLimit) // Err repeats it
	for w.cursor.Next(&r) {
		s.base = min(s.base, r.Offset) // a legacy wrapper states only its last
	}
	if err := w.cursor.Err(); errors.Is(err, record.ErrCorrupt) {
		s.fault = "the CRC holds, but the records do not decode: " + err.Error()
	}
	s.firstSpan = s.span()
	return s
}

// add extends the last run by a batch that continues it, or else starts a new stretch.
func (w *walker) add(s stretch) {
	if n := len(w.stretches); n > 0 {
		last := &w.stretches[n-1]
		if !last.changed() && !s.changed() && last.next == s.base && !w.place.divides(last, &s) {
			last.size, last.next, last.batches = last.size+s.size, s.next, last.batches+1
			w.floor = max(w.file.in.base, s.next-segment.MaxSpan/2)
			return
		}
	}
	w.stretches = append(w.stretches, s)
	w.fold()
}

// fold bounds the memory for a file of very many runs, as compaction leaves. Of the last
// four runs it joins the middle two, if all four are in order: neither of the two can then
// have a badly damaged offset.
func (w *walker) fold() {
	const unfolded = 1 << 12
	n := len(w.stretches)
	if n <= unfolded {
		return
	}
	four := w.stretches[n-4:]
	for i := range four {
		if four[i].changed() || i > 0 && four[i].base < four[i-1].next {
			return
		}
	}
	if a, b := &four[1], &four[2]; w.place.judgesAlike(a, b) {
		a.gaps = a.gaps || a.next != b.base
		a.size, a.next, a.batches = a.size+b.size, b.next, a.batches+b.batches
		w.stretches = slices.Delete(w.stretches, n-2, n-1)
	}
}
