package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const chunkBytes = 1 << 20

// copyTo copies a replica, going on from where an earlier run stopped. Each step leaves a sign
// that it is complete:
//
//  1. Each file is copied under a temporary name, and renamed once it is synced.
//  2. Opening the copy as a log writes manifest.MarkName. Recovery may cut or remove files, so
//     none is copied again after that.
//  3. The topic id is written last.
func (r *kafkaReplica) copyTo(ctx context.Context, to manifest.Dir, advance func(int64)) error {
	if err := cmp.Or(ctx.Err(), to.Make()); err != nil {
		return err
	}
	if err := keepMode(to.FS, r.dir().Path, to.Path, 0o700); err != nil {
		return err
	}
	names, err := to.FS.List(to.Path)
	if err != nil {
		return err
	}
	for _, f := range r.files {
		if slices.Contains(names, manifest.MarkName) || slices.Contains(names, f.name) {
			advance(f.size)
		} else if err := copyFile(ctx, r.dir(), to, f, advance); err != nil {
			return err
		}
	}
	if err := to.Sync(); err != nil || slices.Contains(names, kafkadir.TopicIDName) {
		return err
	}
	if err := r.verify(to); err != nil {
		return err
	}
	return kafkadir.WriteTopicID(to, r.topic.String())
}

func copyFile(ctx context.Context, from, to manifest.Dir, f sourceFile, advance func(int64)) error {
	source, err := from.FS.Open(from.File(f.name))
	if err != nil {
		return err
	}
	defer source.Close()
	temp := to.File(f.name + manifest.TempExt)
	target, err := to.FS.Create(temp)
	if err != nil {
		return err
	}
	err = keepMode(to.FS, from.File(f.name), temp, 0o600)
	if err == nil {
		err = copyBytes(ctx, target, source, f.size, advance)
	}
	if err := errors.Join(err, target.Close()); err != nil {
		return fmt.Errorf("copying %s: %w", from.File(f.name), err)
	}
	return to.FS.Rename(temp, to.File(f.name))
}

func copyBytes(ctx context.Context, target vfs.File, source io.ReaderAt, size int64, advance func(int64)) error {
	buffer := make([]byte, min(size, chunkBytes))
	for position := int64(0); position < size; position += chunkBytes {
		chunk := buffer[:min(chunkBytes, size-position)]
		_, err := source.ReadAt(chunk, position)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if _, err := target.WriteAt(chunk, position); err != nil {
			return err
		}
		target.StartWriteback(position, int64(len(chunk)))
		advance(int64(len(chunk)))
	}
	return target.Sync()
}

// verify opens the copy as a log, which checks every batch and builds the indexes. It then applies
// the log start offset, which Kafka keeps in a checkpoint file of the log directory.
func (r *kafkaReplica) verify(dir manifest.Dir) error {
	log, err := partition.Open(dir.Path, partition.Options{FS: dir.FS})
	if damage, ok := errors.AsType[*partition.CorruptError](err); ok {
		r.refused = true
		return fmt.Errorf("%s: byte %d: %w. Put another in-sync broker's copy of the partition in its place, or mend it with 'logdump repair', and run the import again",
			filepath.Join(r.dir().Path, filepath.Base(damage.File)), damage.Position, damage.Err)
	} else if err != nil {
		return err
	}
	start, end := r.from.starts[r.name], log.EndOffset()
	switch flushed := r.from.flushed[r.name]; {
	case end < flushed:
		r.refused = true
		err = fmt.Errorf("%s ends at offset %d, and Kafka had stored it up to %d. Restore it, or remove %s to import what is left",
			r.dir().Path, end, flushed, r.from.File(kafkadir.RecoveryPointName))
	case start > end:
		err = log.Reset(start)
	case start > log.StartOffset():
		err = log.TruncateBefore(start)
	}
	if err = errors.Join(err, log.Close()); err != nil {
		return err
	}
	// After a crash, Kafka's leader epochs and producer snapshots may cover records that never
	// reached the disk.
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	if err := kafkadir.Rewind(dir, names, max(start, end)); err != nil {
		return err
	}
	return dir.Sync()
}

// keepMode gives a copy the mode of its source. The owner also gets the rights in needed,
// since a source may be a read-only backup, and the broker must write to the copy.
func keepMode(fsys vfs.FS, source, target string, needed os.FileMode) error {
	if fsys != vfs.OS() {
		return nil
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	return os.Chmod(target, info.Mode().Perm()|needed)
}

// maxProducerID leaves the new cluster half of all producer ids. Kafka accepts any id that a
// client makes up, and an id above this was never given out by a controller.
const maxProducerID = 1 << 62

// findProducers notes the highest producer id in a finished copy. Kafka's metadata does not
// bound it, since a log may have come from another cluster.
func (r *kafkaReplica) findProducers(ctx context.Context, dir manifest.Dir) error {
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	for _, name := range names {
		switch base, ext, _ := segment.ParseName(name); ext {
		case segment.LogExt:
			err = r.findProducersInLog(dir, base)
		case kafkadir.SnapshotExt:
			err = r.findProducersInSnapshot(dir, base)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (r *kafkaReplica) noteProducer(id int64) {
	if id <= maxProducerID {
		r.nextProducerID = max(r.nextProducerID, id+1)
	}
}

func (r *kafkaReplica) findProducersInSnapshot(dir manifest.Dir, end int64) error {
	entries, err := kafkadir.ReadSnapshot(dir, end)
	if errors.Is(err, kafkadir.ErrBadSnapshot) { // a broker would ignore it too
		return nil
	}
	for _, entry := range entries {
		r.noteProducer(entry.ID)
	}
	return err
}

// findProducersInLog reads only batch headers, since verify has checked the checksums.
func (r *kafkaReplica) findProducersInLog(dir manifest.Dir, base int64) error {
	return kraft.ReadBatches(dir, manifest.LogName(base), base, func(batches *segment.Reader) error {
		for {
			header, err := batches.Skip()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			r.noteProducer(header.Producer().ID)
		}
	})
}
