package segment

import (
	"errors"
	"io"
	"sort"

	"github.com/kauri/kauri/record"
)

// A batch does not say where the one before it starts, so reading backwards goes by the
// offset index. A stretch is the batches from one index entry up to the next, which is about
// 4 KiB and one more batch. The Reader walks a stretch's headers forwards, notes where each batch
// starts, and then reads the batches from the last note to the first.

// A bookmark is where one batch lies, with what the Reader must know to check it.
type bookmark struct {
	position, end int64
	next          int64
	entry         int
}

// Previous returns the batch that ends at the Reader's position, checked as by [Reader.Next], and
// moves in front of it. At the segment's start it returns [io.EOF], and after any error the Reader is
// where it was. With an index, each batch is read once, in memory that does not grow with the segment.
func (r *Reader) Previous() (batch record.Batch, err error) {
	end, next := r.position, r.next
	if end == 0 {
		return nil, io.EOF
	}
	// Nothing after the batch is needed, but Peek asks for a whole header, which an old message may be short of.
	r.window.end = min(end+record.HeaderSize, r.source.Size)
	defer func() {
		r.window.end = r.source.Size
		if err != nil {
			r.behind = nil
			r.MoveTo(end, next)
		}
	}()
	if n := len(r.behind); n == 0 || r.behind[n-1].end != end {
		if err := r.walkStretch(end); err != nil {
			return nil, err
		}
	}
	last := r.behind[len(r.behind)-1]
	r.behind = r.behind[:len(r.behind)-1]
	r.returnTo(last)
	batch, err = r.Next()
	r.returnTo(last)
	return batch, err
}

func (r *Reader) returnTo(b bookmark) {
	r.position, r.next = b.position, b.next
	if r.entry != b.entry {
		r.withIndex(func() { r.expect(b.entry) })
	}
}

// walkStretch bookmarks the batches from the last index entry before the position end, up to there.
func (r *Reader) walkStretch(end int64) error {
	r.reachBack = min(max(2*r.reachBack, firstRead), fullRead)
	var readFrom int64
	r.withIndex(func() {
		r.moveToEntry(r.firstEntryFrom(end) - 1)
		readFrom = r.position
		if !r.window.holds(r.position, end) {
			readFrom = min(readFrom, r.entryPosition(r.firstEntryFrom(end-r.reachBack)))
		}
	})
	if r.indexErr != nil {
		return r.indexErr
	}
	// One read fetches the stretches before this one too. A huge batch waits for the check of its size.
	if !r.window.holds(readFrom, end) && end-readFrom <= fullRead {
		if err := r.window.fill(readFrom, int(r.window.end-readFrom)); err != nil {
			return err
		}
	}

	r.behind = r.behind[:0]
	for r.position < end {
		b := bookmark{position: r.position, next: r.next, entry: r.entry}
		if _, err := r.Skip(); err != nil {
			return r.blameEarlier(err)
		}
		b.end = r.position
		r.behind = append(r.behind, b)
	}
	if r.position != end {
		return r.blameEarlier(r.corrupt(errors.New("the batch before runs past the start of the next")))
	}
	return nil
}

// firstEntryFrom returns the first index entry at or after a position.
func (r *Reader) firstEntryFrom(position int64) int {
	return sort.Search(r.offsets.Len(), func(i int) bool { return r.offsets.At(i).Position >= position })
}

// blameEarlier returns the damage in a bookmarked batch whose header led the walk astray, or else cause.
func (r *Reader) blameEarlier(cause error) error {
	for _, b := range r.behind {
		r.returnTo(b)
		if _, err := r.Next(); err != nil {
			return err
		}
	}
	return cause
}
