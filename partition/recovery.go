package partition

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A finding is the log that a directory holds. Finding it changes nothing, so a
// directory that Open refuses is left as it was.
type finding struct {
	layout   *manifest.Layout
	adopted  []manifest.Segment // sealed, but not yet in the segment list
	tail     *segment.Indexer   // nil if the mark's resting Tail is the whole of it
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

// survey reads the directory's layout, and fails if that alone shows damage.
func (l *Log) survey() (*manifest.Layout, error) {
	layout, err := l.readLayout()
	if err != nil {
		return nil, err
	}
	if len(layout.Damage) > 0 {
		return nil, layout.Damage[0]
	}
	return layout, nil
}

// readLayout reads the directory's layout, less the records that Kafka has deleted.
func (l *Log) readLayout() (*manifest.Layout, error) {
	layout, err := l.dir.Survey()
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

// inspect reads what the mark does not vouch for. It takes over the work of an
// earlier finding, which may be nil, and must be of a log that has only grown.
func (l *Log) inspect(layout *manifest.Layout, earlier *finding) (*finding, error) {
	f := &finding{layout: layout}
	if f.mark().Intent == manifest.Reset {
		return f, nil
	}
	for i, base := range layout.Tails {
		info, err := l.dir.FS.Stat(l.dir.Segment(base, segment.LogExt))
		if err != nil {
			return nil, err
		}
		f.fileSize = info.Size
		if i == len(layout.Tails)-1 {
			if err := l.inspectTail(f, base, earlier); err != nil {
				return nil, err
			}
			return f, l.checkKafkasStart(f)
		}
		if err := l.adopt(f, base, layout.Tails[i+1], earlier); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// checkKafkasStart refuses a log that ends below the start in Kafka's checkpoint.
// The checkpoint may be of other files, so taking its word could delete all of these.
func (l *Log) checkKafkasStart(f *finding) error {
	mark := f.mark()
	end := mark.Tail.Next
	if f.tail != nil {
		end = f.tail.Summary().Next
	}
	if mark.Start <= end || !mark.VouchesForNothing() {
		return nil
	}
	return fmt.Errorf("%s ends at offset %d, but Kafka's %s has it start at %d; start and stop Kafka once, or open a copy elsewhere",
		l.dir.Path, end, kafkadir.LogStartName, mark.Start)
}

func (l *Log) adopt(f *finding, base, until int64, earlier *finding) error {
	if earlier != nil {
		i, found := slices.BinarySearchFunc(earlier.adopted, base, func(s manifest.Segment, base int64) int { return cmp.Compare(s.Base, base) })
		if found && earlier.adopted[i].Size == f.fileSize && earlier.adopted[i].Until == until {
			f.adopted = append(f.adopted, earlier.adopted[i])
			return nil
		}
	}
	x, err := l.scanUnlisted(f, base, earlier, (*segment.Indexer).Scan)
	if err != nil {
		return err
	}
	if next := x.Summary().Next; next > until {
		return &CorruptError{File: l.dir.Segment(base, segment.LogExt), Offset: until, Err: fmt.Errorf(
			"the segment runs to offset %d, though the next one starts at %d", next-1, until)}
	}
	f.adopted = append(f.adopted, manifest.Describe(x, until))
	return nil
}

func (l *Log) inspectTail(f *finding, base int64, earlier *finding) (err error) {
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
	case base != mark.Tail.Base:
		beyondMark = (*segment.Indexer).ScanUnmarked
	case mark.AtRest && f.fileSize == mark.Tail.Size:
		return nil
	case mark.AtRest:
		beyondMark = (*segment.Indexer).ScanUnmarked
	}
	f.tail, err = l.scanUnlisted(f, base, earlier, beyondMark)
	return err
}

// scanUnlisted indexes a segment. What the mark vouches for must be there and
// sound; beyondMark judges the rest.
func (l *Log) scanUnlisted(f *finding, base int64, earlier *finding, beyondMark func(*segment.Indexer, segment.Source) error) (*segment.Indexer, error) {
	x, err := l.indexerFor(f, base, earlier)
	if err != nil {
		return nil, err
	}
	path := l.dir.Segment(base, segment.LogExt)
	file, err := l.openLog(path, base)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	source := l.source(file, path, &segment.Summary{Base: base, Size: f.fileSize})
	if durable := f.mark().Tail; base == durable.Base && x.Summary().Size <= durable.Size {
		err = scanUpTo(x, source, durable.Summary)
	}
	if err == nil {
		err = beyondMark(x, source)
	}
	return x, err
}

func (l *Log) indexerFor(f *finding, base int64, earlier *finding) (*segment.Indexer, error) {
	if earlier != nil && earlier.tail != nil {
		if known := earlier.tail.Summary(); known.Base == base && known.Size <= f.fileSize {
			return earlier.tail, nil
		}
	}
	before := f.adopted
	if len(before) == 0 || before[len(before)-1].OpenSince >= 0 {
		before = f.sealed()
	}
	open, err := l.openAfter(before)
	return segment.NewIndexer(base, open), err
}
