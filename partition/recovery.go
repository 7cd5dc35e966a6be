package partition

// Recovery has two halves. This file has the first, which finds the log that a
// directory holds and changes nothing. recovery_apply.go has the second, which makes
// the files match. A ReadOnly log runs only the first half, over and over.
//
// The mark vouches for the listed segments and for the tail up to a position. Listed
// segments are not read here. What the mark vouches for of the tail must be there and
// sound, or it is damage. manifest.TailRule judges the bytes above the mark, unless a
// committed cut removes them.
//
// In a Set, the tail is read with the journal's entries laid over it, and the log must
// reach as far as the Set has seen it reach. [journal.Owed] has both.
//
// Segments after the mark's tail are another program's, as is all of a directory
// without a mark. They are read in full and adopted.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A finding is the log that a directory holds.
type finding struct {
	dir      *directory
	layout   *manifest.Layout
	owed     journal.Owed
	adopted  []manifest.Segment // sealed, but not yet in the segment list
	tail     *segment.Indexer   // nil if the mark's Tail describes all of the tail
	fileSize int64              // of the tail, with whatever follows its batches
}

func (f *finding) mark() manifest.Mark { return f.layout.Slots.Mark }

// rule returns the rule for the scanned tail. It is Unsynced if kauri was appending there.
func (f *finding) rule() manifest.TailRule { return f.mark().RuleFor(f.tail.Summary().Base, true) }

func (f *finding) sealed() []manifest.Segment { return slices.Concat(f.layout.Sealed, f.adopted) }

// soundLayout surveys a directory whose lock the caller holds.
func (d *directory) soundLayout() (*manifest.Layout, error) {
	layout, err := d.Survey()
	if err != nil {
		return nil, err
	}
	return layout, acceptLayout(layout)
}

// acceptLayout fails if a layout alone shows damage. Otherwise it raises the layout's start
// to the log start offset in Kafka's checkpoint.
func acceptLayout(layout *manifest.Layout) error {
	if len(layout.Damage) > 0 {
		return layout.Damage[0]
	}
	if err := layout.CheckIsNoQueue(); err != nil {
		return err
	}
	start, err := kafkadir.LogStart(layout)
	layout.StartAt(start)
	return err
}

// findLog reads the segments that the mark does not vouch for in full. To read
// less it goes on from earlier, if that is not nil: a finding of the same log, which
// must only have grown since.
func findLog(dir *directory, layout *manifest.Layout, owed journal.Owed, earlier *finding) (*finding, error) {
	f := &finding{dir: dir, layout: layout, owed: owed.For(layout)}
	if f.mark().Intent == manifest.Reset {
		return f, f.owed.Check(layout, f.tailSummary())
	}
	for i, base := range layout.Tails {
		info, err := dir.FS.Stat(dir.File(layout.LogName(base)))
		if err != nil {
			return nil, err
		}
		f.fileSize = f.owed.Size(info.Size)
		if i == len(layout.Tails)-1 {
			if err := f.scanTail(base, earlier); err != nil {
				return nil, err
			}
			return f, cmp.Or(f.owed.Check(layout, f.tailSummary()), f.checkKafkasStart())
		}
		if err := f.adopt(base, layout.Tails[i+1], earlier); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *finding) tailSummary() segment.Summary {
	if f.tail == nil {
		return f.mark().Tail.Summary
	}
	return f.tail.Summary()
}

// checkKafkasStart refuses a log that ends below the start in Kafka's checkpoint.
// The checkpoint may be about other files, and taking its word would delete every record.
func (f *finding) checkKafkasStart() error {
	mark, end := f.mark(), f.tailSummary().Next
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
	x, err := f.scanUnlisted(base, earlier, false)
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
	untouched := mark.AtRest && base == mark.Tail.Base && f.fileSize == mark.Tail.Size
	if !untouched || mark.Intent == manifest.Cut {
		f.tail, err = f.scanUnlisted(base, earlier, true)
	}
	return err
}

// scanUnlisted indexes a segment. last says whether it is the directory's last.
func (f *finding) scanUnlisted(base int64, earlier *finding, last bool) (*segment.Indexer, error) {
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
	source := f.dir.source(f.owed.Overlay(file), path, base, f.fileSize)
	mark := f.mark()
	if base == mark.Tail.Base && x.Summary().Size <= mark.Tail.Size {
		err = scanUpTo(x, source, mark.Tail)
	}
	switch {
	case err != nil:
	case mark.Intent != manifest.Cut:
		err = mark.RuleFor(base, last).Scan(x, source)
	case f.layout.Kept != nil:
		err = x.Add(f.layout.Kept)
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
