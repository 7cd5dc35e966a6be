package partition

import (
	"bufio"
	"errors"
	"time"

	"github.com/kauri/kauri/internal/store/compact"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// rewrite puts what survives of a group of segments in their place, unless that
// would change nothing. Afterwards all is clean below cleaned.
func (c *compaction) rewrite(p *compact.Pass, group []compact.Segment, cleaned int64) error {
	first := &group[0]
	p.SetTime(time.Now())
	if len(group) == 1 && p.Skips(first) {
		return nil
	}
	// Freeing a large file's blocks is slow. Holding the file open puts that off from the
	// rename, for which readers wait, until the swap is over.
	held, err := c.open(first.Base)
	if err != nil {
		return err
	}
	defer held.close()
	defer c.log.dir.usage.compacting.Store(0)

	out := cleanedFile{cleaner: c.cleaner, name: segment.Name(first.Base, manifest.CleanedExt), indexer: segment.NewIndexer(first.Base, p.Open())}
	for i := range group {
		out.sources = append(out.sources, manifest.LogName(group[i].Base))
	}
	dropped, err := c.filter(p, group, &out)
	if out.file == nil {
		return err
	}
	if err == nil {
		err = out.sync()
	}
	if err := errors.Join(err, out.file.Close()); err != nil {
		return errors.Join(err, c.log.dir.Remove(out.name))
	}
	s := swap{log: c.log, indexer: out.indexer, cleaned: cleaned, dropped: dropped}
	s.added = &logSegment{Segment: manifest.Describe(out.indexer, group[len(group)-1].Until), name: out.name}
	return s.run()
}

// filter writes a group's surviving batches to out. For a lone segment it
// creates the file only at the first change.
func (c *compaction) filter(p *compact.Pass, group []compact.Segment, out *cleanedFile) (dropped int64, err error) {
	if len(group) > 1 {
		if err := out.create(); err != nil {
			return 0, err
		}
	}
	// A rewritten batch can grow, but the output must stay within what an index can address.
	spare := int64(segment.MaxSpan)
	for i := range group {
		spare -= group[i].Size
	}
	visit := func(batches *segmentReader, batch record.Batch) (bool, error) {
		result, err := p.Filter(batch, max(spare, 0))
		if err != nil {
			return false, batches.undecodable(batch, err)
		}
		spare += int64(len(batch) - len(result.Batch))
		dropped += int64(result.Dropped)
		if out.file == nil {
			if !result.Changed {
				return batch.LastOffset() < p.End(), nil
			}
			if err := c.copyFront(group[0], batches.Position()-int64(len(batch)), out); err != nil {
				return false, err
			}
		}
		return true, out.add(result.Batch)
	}
	for i := range group {
		if err := c.read(&group[i], group[i].Base, visit); err != nil {
			return 0, err
		}
	}
	return dropped, nil
}

// copyFront creates out, and copies to it the first size bytes of a segment: the
// batches before the first that changes.
func (c *compaction) copyFront(s compact.Segment, size int64, out *cleanedFile) error {
	if err := out.create(); err != nil {
		return err
	}
	s.Size = size
	return c.read(&s, s.Base, func(_ *segmentReader, batch record.Batch) (bool, error) { return true, out.add(batch) })
}

// A cleanedFile is compaction's output for one group.
type cleanedFile struct {
	cleaner *cleaner
	name    string
	sources []string // the names of the group's files, whose permissions it gets
	indexer *segment.Indexer

	pacedFile // whose file is nil until create
	buffer    *bufio.Writer
}

func (f *cleanedFile) create() (err error) {
	f.buffer = bufio.NewWriterSize(f, pacedWriteBytes)
	f.file, err = f.cleaner.log.dir.Create(f.name, f.sources...)
	return err
}

// add takes the next batch, or nil for none.
func (f *cleanedFile) add(batch record.Batch) error {
	if batch == nil {
		return nil
	}
	if err := f.indexer.Add(batch); err != nil {
		return err
	}
	_, err := f.buffer.Write(batch)
	return err
}

// Write takes what the buffer has gathered.
func (f *cleanedFile) Write(data []byte) (int, error) {
	n, err := f.pacedFile.Write(data)
	f.cleaner.log.dir.usage.compacting.Store(f.written)
	f.cleaner.writtenBytes.Add(int64(n))
	return n, err
}

func (f *cleanedFile) sync() error {
	if err := f.buffer.Flush(); err != nil {
		return err
	}
	return f.file.Sync()
}
