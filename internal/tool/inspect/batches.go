package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A Batch is a batch whose CRC holds, and where it lies.
type Batch struct {
	record.Batch
	File     string
	Position int64
}

// Blame places an error from decoding the batch. Damage comes back as a [Fault].
func (b Batch) Blame(err error) error {
	if errors.Is(err, record.ErrCorrupt) {
		return Fault{File: b.File, Position: b.Position, Offset: b.BaseOffset(), Cause: causeOf(err)}
	}
	return fmt.Errorf("%s: byte %d: %w", b.File, b.Position, err)
}

// batches walks one segment: the stored bytes, and then those beyond.
type batches struct {
	*part
	file    vfs.File
	source  segment.Source // all of the segment
	reader  *segment.Reader
	end     int64 // where reader stops
	exact   bool  // reader has an index that settles every offset
	stopped bool
	// stranded is set past a bad batch above the mark that sound ones follow.
	stranded bool

	torn, zeros int64 // bytes after the last batch; at most one is set
}

type countingReader struct {
	io.ReaderAt
	onRead func(int64)
}

func (c countingReader) ReadAt(buffer []byte, position int64) (int, error) {
	n, err := c.ReaderAt.ReadAt(buffer, position)
	c.onRead(int64(n))
	return n, err
}

func (l *Log) openBatches(p *part) (*batches, error) {
	file, err := vfs.OS().Open(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", p.path, errMoved)
	}
	if err != nil {
		return nil, plain(err)
	}
	b := &batches{part: p, file: file, source: segment.Source{File: file, Path: p.path, Base: p.base, Size: p.size}}
	if l.OnRead != nil {
		b.source.File = countingReader{file, l.OnRead}
	}
	b.moveTo(0, p.base)
	if now, err := file.OSFile().Stat(); err != nil || !os.SameFile(now, p.info) {
		b.close()
		return nil, fmt.Errorf("%s: %w", p.path, errMoved)
	}
	return b, nil
}

func (b *batches) close() {
	b.reader.Release()
	_ = b.file.Close() // nothing was written
}

// moveTo goes to a batch, given the offset that follows the one before.
func (b *batches) moveTo(position, next int64) {
	source := b.source
	if position < b.stored.Size {
		source.Size = min(b.size, b.stored.Size)
	}
	if b.reader != nil {
		b.reader.Release()
	}
	b.reader, b.end, b.exact = segment.NewReader(source), source.Size, false
	b.reader.MoveTo(position, next)
}

func (b *batches) inStored() bool { return b.end <= b.stored.Size && b.stored.Size > 0 }

// useIndex takes an index that was made of the stored bytes.
func (b *batches) useIndex(offsets index.Index) {
	position, next := b.reader.Position(), b.reader.NextOffset()
	b.reader.UseIndex(offsets)
	b.reader.MoveTo(position, next)
	b.exact = true
}

// next returns the next batch, or io.EOF. After a [Fault] it goes on from the
// next sound batch.
func (b *batches) next() (Batch, error) {
	if b.inStored() && b.reader.Position() >= b.end && b.size > b.stored.Size {
		b.moveTo(b.stored.Size, b.stored.Next)
	}
	position := b.reader.Position()
	if b.stopped || position >= b.end {
		if b.kept == nil || b.stopped {
			return Batch{}, io.EOF
		}
		b.stopped = true
		return Batch{b.kept, b.path, position}, nil
	}
	batch, err := b.read()
	if err != nil {
		return Batch{}, b.judge(err)
	}
	return Batch{batch, b.path, position}, nil
}

// read checks the offsets too, which lie outside the CRC.
func (b *batches) read() (record.Batch, error) {
	if b.exact {
		return b.reader.Next()
	}
	header, err := b.reader.Peek()
	if err != nil {
		return nil, err
	}
	first, last, next := header.BaseOffset(), header.LastOffset(), b.reader.NextOffset()
	var wrong string
	switch {
	case last >= b.until:
		wrong = fmt.Sprintf("though the next segment starts at %d", b.until)
	case b.inStored() && last >= b.stored.Next:
		wrong = fmt.Sprintf("though the last that was stored is %d", b.stored.Next-1)
	case b.named && last-b.base > segment.MaxSpan:
		wrong = "which are too far above the segment's base"
	case first == next:
	case b.beyond == unsynced && !b.inStored() && !b.stranded:
		wrong = "which do not continue the log"
	case b.overlapsFollower(header.Size(), last-first+1, last):
		wrong = "which the batches after it contradict"
	}
	if wrong != "" {
		return nil, Fault{File: b.path, Position: b.reader.Position(), Offset: next,
			Cause: fmt.Sprintf("the batch claims offsets %d to %d, %s", first, last, wrong)}
	}
	return b.reader.Next()
}

// overlapsFollower tells a gap from an offset that damage has raised: the next
// batch then overlaps this one, yet leaves room for it lower down.
func (b *batches) overlapsFollower(size int, span, last int64) bool {
	position, next := b.reader.Position(), b.reader.NextOffset()
	defer b.reader.MoveTo(position, next)
	b.reader.MoveTo(position+int64(size), next+span)
	follower, err := b.reader.Peek()
	return err == nil && follower.BaseOffset() <= last
}

// judge turns the reader's error into a fault, or into the end at a torn tail.
func (b *batches) judge(err error) error {
	fault, ok := asFault(err)
	if !ok {
		return plain(err)
	}
	blank, err := b.isBlank(fault.Position)
	if err != nil {
		return err
	}
	torn, err := b.isTorn(fault.Position, blank)
	if err != nil {
		return err
	}
	if torn && !blank && b.beyond == unsynced && !b.stranded {
		if b.stranded, err = b.strands(fault.Position, b.reader.NextOffset()); err != nil {
			return err
		}
		if b.stranded {
			torn = false
			fault.Cause += fmt.Sprintf("; the log ends here after a crash, but the %d bytes from here hold sound batches that may have been acknowledged, "+
				"which a repair or the next open sets aside", b.end-fault.Position)
		}
	}
	if torn {
		if b.stopped, b.torn = true, b.end-fault.Position; blank {
			b.torn, b.zeros = 0, b.torn
		}
		return io.EOF
	}

	b.exact = false
	found := false
	if blank {
		fault.Cause = fmt.Sprintf("%d bytes of zeros stand in place of batches", b.end-fault.Position)
	} else if found, err = b.reader.Resync(); err != nil && !errors.Is(err, record.ErrCorrupt) {
		return plain(err)
	}
	if !found {
		b.reader.MoveTo(b.end, b.reader.NextOffset())
	} else if header, err := b.reader.Peek(); err == nil {
		fault.Resumes = header.BaseOffset()
	}
	return fault
}

func (b *batches) isTorn(position int64, blank bool) (bool, error) {
	if b.inStored() || b.beyond == whole {
		return false, nil
	}
	if b.beyond == unsynced && !b.stranded || blank {
		return true, nil
	}
	search := segment.NewReader(b.source)
	defer search.Release()
	// A whole batch is no torn write, however wrong its offsets.
	search.MoveTo(position, math.MinInt64)
	if _, err := search.Next(); !errors.Is(err, record.ErrCorrupt) {
		return false, plain(err)
	}
	search.MoveTo(position, b.base)
	followed, err := search.Resync()
	if errors.Is(err, record.ErrCorrupt) {
		return false, nil
	}
	return !followed, plain(err)
}

// isBlank spares a preallocated tail the search for batches, byte by byte.
func (b *batches) isBlank(position int64) (bool, error) {
	const size = 32 << 10
	var chunk, zeros [size]byte
	for position < b.end {
		n, err := b.file.ReadAt(chunk[:min(size, b.end-position)], position)
		if !bytes.Equal(chunk[:n], zeros[:n]) {
			return false, nil
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false, plain(err)
		}
		position += int64(n)
	}
	return true, nil
}

// notStored is the fault of a segment whose sound batches have other offsets
// or leader epochs than were written.
func (p *part) notStored() Fault {
	return Fault{File: p.path, Offset: p.base, Cause: fmt.Sprintf(
		"the batches are not those that were stored for offsets %d to %d: an offset or a leader epoch has changed, or the file is another's",
		p.base, p.stored.Next-1)}
}
