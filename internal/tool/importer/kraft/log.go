package kraft

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// DirName is the directory of the metadata log, within a log directory.
const DirName = "__cluster_metadata-0"

// A snapshot's name has the offset after its last record, and that record's epoch.
var snapshotName = regexp.MustCompile(`^(\d{20})-(\d{10})\.checkpoint$`)

// 'kafka-storage format' leaves bootstrap records for the first controller: in bootstrapName
// beside DirName, or in later Kafkas in zeroSnapshotName within it.
const (
	bootstrapName    = "bootstrap.checkpoint"
	zeroSnapshotName = "00000000000000000000-0000000000.checkpoint"
)

// A replay applies metadata records in order. It holds back those of a metadata transaction until
// the transaction ends.
type replay struct {
	*Metadata
	dir           manifest.Dir
	inTransaction bool
	pending       []*reader
	// applied counts the records that have taken effect.
	applied int
}

// Read replays the newest snapshot in dir and the log after it, up to a torn tail.
//
// The first controller copies the bootstrap records, such as the first users, into the log. So
// they are read only if the log has no records. Otherwise they could bring back a deleted user.
func Read(dir manifest.Dir) (*Metadata, error) {
	names, err := dir.FS.List(dir.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // only a first start makes the directory
		return nil, err
	}
	p := &replay{Metadata: newMetadata(), dir: dir}
	var snapshot string
	var bases []int64
	for _, name := range names {
		if base, ext, _ := segment.ParseName(name); ext == segment.LogExt {
			bases = append(bases, base)
		} else if snapshotName.MatchString(name) && name != zeroSnapshotName {
			snapshot = name
		}
	}
	if snapshot != "" {
		if err := p.readSnapshot(snapshot); err != nil {
			return nil, err
		}
	}
	for i, base := range bases {
		last := i == len(bases)-1
		if !last && bases[i+1] <= p.End {
			continue
		}
		if err := p.readFile(manifest.LogName(base), base, last, p.addBatch); err != nil {
			return nil, err
		}
	}
	if p.applied == 0 {
		return p.Metadata, p.readBootstrap()
	}
	return p.Metadata, nil
}

func (p *replay) readBootstrap() error {
	p.inTransaction, p.pending = false, nil // a first controller that died leaves its transaction open
	for _, name := range []string{zeroSnapshotName, filepath.Join("..", bootstrapName)} {
		if err := p.applySnapshot(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *replay) readSnapshot(name string) error {
	parts := snapshotName.FindStringSubmatch(name)
	end, endErr := strconv.ParseInt(parts[1], 10, 64)
	epoch, epochErr := strconv.ParseInt(parts[2], 10, 32)
	if err := errors.Join(endErr, epochErr); err != nil {
		return fmt.Errorf("%s: %w", p.dir.File(name), err)
	}
	p.End, p.Epoch = end, int32(epoch)
	return p.applySnapshot(name)
}

func (p *replay) applySnapshot(name string) error {
	defer p.endBatch()
	whole := false
	err := p.readFile(name, 0, false, func(batch record.Batch) error {
		if !batch.Control() {
			whole = false
			return p.addRecords(batch, 0)
		}
		const footer = "\x00\x00\x00\x04" // the key of a SnapshotFooterRecord
		return batch.Walk(0, func(_, _ int64, key []byte) { whole = string(key) == footer })
	})
	if err == nil && !whole {
		err = fmt.Errorf("%s: the snapshot is cut short", p.dir.File(name))
	}
	return err
}

// ReadBatches calls read with a reader of one of Kafka's files of record batches: a segment
// with that base offset, or a metadata snapshot.
func ReadBatches(dir manifest.Dir, name string, base int64, read func(*segment.Reader) error) error {
	file, err := dir.FS.Open(dir.File(name))
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return err
	}
	batches := segment.NewReader(segment.Source{File: file, Path: dir.File(name), Base: base, Size: size})
	defer batches.Release()
	return read(batches)
}

// readFile visits each batch of a file. If mayBeTorn, damage with no sound batch after it is
// a torn tail, and ends the file without an error.
func (p *replay) readFile(name string, base int64, mayBeTorn bool, visit func(record.Batch) error) error {
	return ReadBatches(p.dir, name, base, func(batches *segment.Reader) error {
		for {
			position := batches.Position()
			batch, err := batches.Next()
			if errors.Is(err, record.ErrCorrupt) && mayBeTorn {
				if more, err := batches.Resync(); !more {
					return err
				}
			} else if errors.Is(err, io.EOF) {
				return nil
			}
			if damage, ok := errors.AsType[*segment.CorruptError](err); ok { // its advice suits only a partition of kauri's
				err = damage.Err
			} else if err == nil {
				err = visit(batch)
			}
			if err != nil {
				return fmt.Errorf("%s: byte %d: %w", p.dir.File(name), position, err)
			}
		}
	})
}

func (p *replay) addBatch(batch record.Batch) error {
	from := p.End
	switch {
	case batch.LastOffset() < from:
		return nil
	case batch.BaseOffset() > from:
		return fmt.Errorf("the metadata from offset %d to %d is missing", from, batch.BaseOffset()-1)
	}
	p.End, p.Epoch = batch.LastOffset()+1, batch.LeaderEpoch()
	if batch.Control() {
		return nil
	}
	defer p.endBatch()
	return p.addRecords(batch, from)
}

func (p *replay) addRecords(batch record.Batch, from int64) error {
	for r, err := range batch.Records(0) {
		if err == nil && r.Offset >= from {
			err = p.add(r.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *replay) add(value []byte) error {
	r, err := openRecord(slices.Clone(value))
	switch {
	case err != nil:
		return err
	case r.kind == beginTransaction, r.kind == abortTransaction:
		p.inTransaction, p.pending = r.kind == beginTransaction, nil
	case r.kind == endTransaction:
		for _, r := range p.pending {
			if err := p.apply(r); err != nil {
				return err
			}
		}
		p.applied += len(p.pending)
		p.inTransaction, p.pending = false, nil
	case p.inTransaction:
		p.pending = append(p.pending, r)
	default:
		p.applied++
		return p.apply(r)
	}
	return nil
}
