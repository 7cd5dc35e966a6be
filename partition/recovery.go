package partition

// Recovery has two halves. This file has the first, which finds the log that a
// directory holds and changes nothing. recovery_apply.go has the second, which makes
// the files match. A ReadOnly log runs only the first half, over and over.
//
// The mark vouches for the listed segments and for the tail up to a position. Listed
// segments are not read here. What the mark vouches for of the tail must be there and
// sound, or it is damage. The bytes above the mark are judged by who wrote them:
//
//	the mark says        the bytes above it are        and a bad batch among them
//	tail not at rest     our own appends               ends the log (see [stranded])
//	tail at rest         another program's appends     is damage, unless it is the last
//	a cut is committed   what the cut removes          does not matter
//
// Segments after the mark's tail are another program's too, as is all of a directory
// without a mark. They are read in full and adopted, and only the last may be torn.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A finding is the log that a directory holds.
type finding struct {
	dir      *directory
	layout   *manifest.Layout
	adopted  []manifest.Segment // sealed, but not yet in the segment list
	tail     *segment.Indexer   // nil if the mark's Tail describes all of the tail
	fileSize int64              // of the tail, with whatever follows its batches
}

func (f *finding) mark() manifest.Mark { return f.layout.Slots.Mark }

// endsInOurWrites reports whether kauri was appending to the scanned tail, and not
// another program.
func (f *finding) endsInOurWrites() bool {
	mark := f.mark()
	return !mark.AtRest && f.tail.Summary().Base == mark.Tail.Base
}

func (f *finding) sealed() []manifest.Segment { return slices.Concat(f.layout.Sealed, f.adopted) }

// soundLayout is readLayout, but fails if the layout alone shows damage.
func (d *directory) soundLayout() (*manifest.Layout, error) {
	layout, err := d.readLayout()
	if err != nil {
		return nil, err
	}
	if len(layout.Damage) > 0 {
		return nil, layout.Damage[0]
	}
	return layout, nil
}

// readLayout reads the directory's layout, less the records below the log start
// offset in Kafka's checkpoint.
func (d *directory) readLayout() (*manifest.Layout, error) {
	layout, err := d.Survey()
	if err != nil {
		return nil, err
	}
	start, err := kafkadir.LogStart(layout)
	if err != nil {
		return nil, err
	}
	layout.StartAt(start)
	return layout, nil
}

// findLog reads the segments that the mark does not vouch for in full. To read
// less it goes on from earlier, if that is not nil: a finding of the same log, which
// must only have grown since.
func findLog(dir *directory, layout *manifest.Layout, earlier *finding) (*finding, error) {
	f := &finding{dir: dir, layout: layout}
	if f.mark().Intent == manifest.Reset {
		return f, nil
	}
	for i, base := range layout.Tails {
		info, err := dir.FS.Stat(dir.logPath(base))
		if err != nil {
			return nil, err
		}
		f.fileSize = info.Size
		if i == len(layout.Tails)-1 {
			if err := f.scanTail(base, earlier); err != nil {
				return nil, err
			}
			return f, f.checkKafkasStart()
		}
		if err := f.adopt(base, layout.Tails[i+1], earlier); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// checkKafkasStart refuses a log that ends below the start in Kafka's checkpoint.
// The checkpoint may be about other files, and taking its word would delete every record.
func (f *finding) checkKafkasStart() error {
	mark := f.mark()
	end := mark.Tail.Next
	if f.tail != nil {
		end = f.tail.Summary().Next
	}
	if mark.Start <= end || !mark.VouchesForNothing() {
		return nil
	}
	return fmt.Errorf("%s ends at offset %d, but Kafka's %s has it start at %d; start and stop Kafka once, or open a copy elsewhere",
		f.dir.Path, end, kafkadir.LogStartName, mark.Start)
}

// adopt reads a segment that another program has sealed.
func (f *finding) adopt(base, until int64, earlier *finding) error {
	if earlier != nil {
		i, found := slices.BinarySearchFunc(earlier.adopted, base, func(s manifest.Segment, base int64) int { return cmp.Compare(s.Base, base) })
		if found && earlier.adopted[i].Size == f.fileSize && earlier.adopted[i].Until == until {
			f.adopted = append(f.adopted, earlier.adopted[i])
			return nil
		}
	}
	x, err := f.scanUnlisted(base, earlier, (*segment.Indexer).Scan)
	if err != nil {
		return err
	}
	if next := x.Summary().Next; next > until {
		return &CorruptError{File: f.dir.logPath(base), Offset: until, Err: fmt.Errorf(
			"the segment runs to offset %d, though the next one starts at %d", next-1, until)}
	}
	f.adopted = append(f.adopted, manifest.Describe(x, until))
	return nil
}

// scanTail reads the last segment, unless the log was closed cleanly and has not grown.
func (f *finding) scanTail(base int64, earlier *finding) (err error) {
	mark := f.mark()
	beyondMark := (*segment.Indexer).ScanUnsynced
	switch {
	case mark.Intent == manifest.Cut:
		beyondMark = func(x *segment.Indexer, _ segment.Source) error {
			if f.layout.Kept == nil {
				return nil
			}
			return x.Add(f.layout.Kept)
		}
	case mark.AtRest && base == mark.Tail.Base && f.fileSize == mark.Tail.Size:
		return nil
	case mark.AtRest || base != mark.Tail.Base:
		beyondMark = (*segment.Indexer).ScanUnmarked
	}
	f.tail, err = f.scanUnlisted(base, earlier, beyondMark)
	return err
}

// scanUnlisted indexes a segment. What the mark vouches for must be there and
// sound; beyondMark judges the rest.
func (f *finding) scanUnlisted(base int64, earlier *finding, beyondMark func(*segment.Indexer, segment.Source) error) (*segment.Indexer, error) {
	x, err := f.indexerFor(base, earlier)
	if err != nil {
		return nil, err
	}
	path := f.dir.logPath(base)
	file, err := f.dir.openLog(path, base)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	source := f.dir.source(file, path, base, f.fileSize)
	if durable := f.mark().Tail; base == durable.Base && x.Summary().Size <= durable.Size {
		err = scanUpTo(x, source, durable.Summary)
	}
	if err == nil {
		err = beyondMark(x, source)
	}
	return x, err
}

// indexerFor returns earlier's indexer if that has read the start of the segment at
// base, and otherwise a new indexer.
func (f *finding) indexerFor(base int64, earlier *finding) (*segment.Indexer, error) {
	if earlier != nil && earlier.tail != nil {
		if known := earlier.tail.Summary(); known.Base == base && known.Size <= f.fileSize {
			return earlier.tail, nil
		}
	}
	before := f.adopted
	if len(before) == 0 || before[len(before)-1].OpenSince >= 0 {
		before = f.sealed()
	}
	open, err := f.dir.openTransactions(before)
	return segment.NewIndexer(base, open), err
}
