package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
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

// Blame adds the batch's file and position to an error from decoding it. Damage comes back
// as a [Fault].
func (b Batch) Blame(err error) error {
	if errors.Is(err, record.ErrCorrupt) {
		return Fault{File: b.File, Position: b.Position, Offset: b.BaseOffset(), Cause: causeOf(err)}
	}
	return fmt.Errorf("%s: byte %d: %w", b.File, b.Position, err)
}

// A segmentReader walks one segment's batches, and goes on after damage.
//
// It reads the stored bytes and those beyond them as two ranges, so that a damaged length
// cannot reach across the mark. During a cut it ends with the kept batch.
//
// No CRC covers a batch's offset. With a trusted index, the segment.Reader checks every
// offset exactly. Without one, read checks that they are at least possible.
type segmentReader struct {
	*segmentFile
	file     vfs.File
	source   segment.Source // all of the segment
	reader   *segment.Reader
	end      int64 // the end of the range that reader is in
	exact    bool  // reader has a trusted index
	stopped  bool  // nothing more will be returned
	stranded bool  // the reader is among manifest.Stranded bytes, which are not the log's
	pastHole bool  // the reader has passed damage above the mark, in bytes that were durable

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

func (l *Log) openSegment(p *segmentFile) (*segmentReader, error) {
	file, err := vfs.OS().Open(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", p.path, errMoved)
	}
	if err != nil {
		return nil, plain(err)
	}
	whole := p.owed.Overlay(file)
	b := &segmentReader{segmentFile: p, file: whole, source: segment.Source{File: whole, Path: p.path, Base: p.base, Size: p.size}}
	if l.OnRead != nil {
		b.source.File = countingReader{whole, l.OnRead}
	}
	b.moveTo(0, p.base)
	if now, err := file.OSFile().Stat(); err != nil || !os.SameFile(now, p.info) {
		b.close()
		return nil, fmt.Errorf("%s: %w", p.path, errMoved)
	}
	return b, nil
}

func (b *segmentReader) close() {
	b.reader.Release()
	_ = b.file.Close() // nothing was written
}

// moveTo goes to the batch at position. next is the offset that follows the batch before.
// The index is dropped.
func (b *segmentReader) moveTo(position, next int64) {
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

func (b *segmentReader) inStored() bool { return b.end <= b.stored.Size && b.stored.Size > 0 }

// rule returns the rule for a bad batch at the reader's place.
func (b *segmentReader) rule() manifest.TailRule {
	switch {
	case b.inStored():
		return manifest.Strict
	case b.stranded:
		return manifest.Foreign // as when the bytes are read from their set-aside file
	case b.pastHole && b.reader.Position() < b.durable:
		return manifest.Strict // which admits the gap in offsets
	}
	return b.beyond
}

// useIndex takes a trusted index of the stored bytes.
func (b *segmentReader) useIndex(offsets index.Index) {
	position, next := b.reader.Position(), b.reader.NextOffset()
	b.reader.UseIndex(offsets)
	b.reader.MoveTo(position, next)
	b.exact = true
}

// next returns the next batch, or io.EOF. After a [Fault] it goes on from the
// next sound batch.
func (b *segmentReader) next() (Batch, error) {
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
		return Batch{}, b.diagnose(err)
	}
	return Batch{batch, b.path, position}, nil
}

// read checks the offsets too, which lie outside the CRC.
func (b *segmentReader) read() (record.Batch, error) {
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
	case !b.rule().Admits(first, next):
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

// overlapsFollower tells a real gap from a base offset that damage has raised. After such
// damage the following batch overlaps this one, yet leaves room for it lower down.
func (b *segmentReader) overlapsFollower(size int, span, last int64) bool {
	position, next := b.reader.Position(), b.reader.NextOffset()
	defer b.reader.MoveTo(position, next)
	b.reader.MoveTo(position+int64(size), next+span)
	follower, err := b.reader.Peek()
	return err == nil && follower.BaseOffset() <= last
}

// diagnose turns an error from read into io.EOF at a torn tail. At damage it moves to the
// next sound batch and returns a [Fault].
func (b *segmentReader) diagnose(err error) error {
	fault, ok := asFault(err)
	if !ok {
		return plain(err)
	}
	if !b.inStored() && fault.Position < b.durable {
		b.pastHole = true
		return b.skipDamage(fault, fmt.Sprintf(", though the log's Set has seen the segment durable up to byte %d", b.durable))
	}
	verdict, err := b.judge(fault.Position, b.reader.NextOffset())
	if err != nil {
		return plain(err)
	}
	rest := b.end - fault.Position
	switch verdict {
	case manifest.Torn:
		if b.torn, err = manifest.TornBytes(b.source.File, fault.Position, b.end); err != nil {
			return plain(err)
		}
		b.stopped = true
		return io.EOF
	case manifest.Zeros:
		b.stopped, b.zeros = true, rest
		return io.EOF
	case manifest.Stranded:
		b.stranded = true
		fault.Cause += fmt.Sprintf("; the log ends here after a crash, but the %d bytes from here hold sound batches that may have been acknowledged, "+
			"which a repair or the next open sets aside", rest)
	}
	return b.skipDamage(fault, "")
}

// judge applies the tail rule to the bad batch at position.
func (b *segmentReader) judge(position, next int64) (manifest.Verdict, error) {
	verdict, err := b.rule().Judge(b.source, position, next)
	if verdict != manifest.Stranded {
		return verdict, err
	}
	// A live writer fills the file in order. If it wrote the sound batch meanwhile,
	// then the batch that seemed bad is whole by now, and was only being written.
	again := segment.NewReader(b.source)
	defer again.Release()
	again.MoveTo(position, next)
	batch, err := again.Next()
	if errors.Is(err, record.ErrCorrupt) || err == nil && !b.rule().Admits(batch.BaseOffset(), next) {
		return manifest.Stranded, nil
	}
	return manifest.Torn, err
}

// skipDamage moves to the next sound batch, or to the end, and returns the completed fault,
// whose cause ends in remark.
func (b *segmentReader) skipDamage(fault Fault, remark string) error {
	b.exact = false
	zeros, err := manifest.OnlyZeros(b.file, fault.Position, b.end)
	found := false
	if zeros {
		fault.Cause = fmt.Sprintf("%d bytes of zeros stand in place of batches", b.end-fault.Position)
	} else if err == nil {
		found, err = b.reader.Resync()
	}
	if err != nil && !errors.Is(err, record.ErrCorrupt) {
		return plain(err)
	}
	fault.Cause += remark
	if !found {
		b.reader.MoveTo(b.end, b.reader.NextOffset())
	} else if header, err := b.reader.Peek(); err == nil {
		fault.Resumes = header.BaseOffset()
	}
	return fault
}

// notStored is the fault of a segment whose sound batches have other offsets
// or leader epochs than were written.
func (p *segmentFile) notStored() Fault {
	return Fault{File: p.path, Offset: p.base, Cause: fmt.Sprintf(
		"the batches are not those that were stored for offsets %d to %d: an offset or a leader epoch has changed, or the file is another's",
		p.base, p.stored.Next-1)}
}
