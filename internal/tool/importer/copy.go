package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

const chunkBytes = 1 << 20

// copyTo goes on from where an earlier run stopped. A file gets its name once it is
// whole, the log's mark comes after all files, and the topic's id comes last.
func (r *kafkaReplica) copyTo(ctx context.Context, to manifest.Dir, advance func(int64)) error {
	if err := cmp.Or(ctx.Err(), to.Make()); err != nil {
		return err
	}
	if err := keepMode(to.FS, r.path(), to.Path, 0o700); err != nil {
		return err
	}
	names, err := to.FS.List(to.Path)
	if err != nil {
		return err
	}
	for _, f := range r.files {
		if slices.Contains(names, manifest.MarkName) || slices.Contains(names, f.name) {
			advance(f.size)
		} else if err := copyFile(ctx, sub(r.from.Dir, r.name), to, f, advance); err != nil {
			return err
		}
	}
	if err := to.Sync(); err != nil || slices.Contains(names, kafkadir.TopicIDName) {
		return err
	}
	if err := r.adopt(to); err != nil {
		return err
	}
	return kafkadir.WriteTopicID(to, r.topic.String())
}

func copyFile(ctx context.Context, from, to manifest.Dir, f file, advance func(int64)) error {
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
		err = fill(ctx, target, source, f.size, advance)
	}
	if err := errors.Join(err, target.Close()); err != nil {
		return fmt.Errorf("copying %s: %w", from.File(f.name), err)
	}
	return to.FS.Rename(temp, to.File(f.name))
}

func fill(ctx context.Context, target vfs.File, source io.ReaderAt, size int64, advance func(int64)) error {
	buffer := make([]byte, min(size, chunkBytes))
	for position := int64(0); position < size; position += chunkBytes {
		chunk := buffer[:min(chunkBytes, size-position)]
		if _, err := source.ReadAt(chunk, position); cmp.Or(err, ctx.Err()) != nil {
			return cmp.Or(err, ctx.Err())
		}
		if _, err := target.WriteAt(chunk, position); err != nil {
			return err
		}
		target.StartWriteback(position, int64(len(chunk)))
		advance(int64(len(chunk)))
	}
	return target.Sync()
}

// adopt checks and indexes the copy, and gives it the start that Kafka kept elsewhere.
func (r *kafkaReplica) adopt(dir manifest.Dir) error {
	log, err := partition.Open(dir.Path, partition.Options{FS: dir.FS})
	if damage, ok := errors.AsType[*partition.CorruptError](err); ok {
		r.refused = true
		return fmt.Errorf("%s: byte %d: %w. Put another in-sync broker's copy of the partition in its place, or mend it with 'logdump repair', and run the import again",
			filepath.Join(r.path(), filepath.Base(damage.File)), damage.Position, damage.Err)
	} else if err != nil {
		return err
	}
	start, end := r.from.starts[r.name], log.EndOffset()
	switch flushed := r.from.flushed[r.name]; {
	case end < flushed:
		r.refused = true
		err = fmt.Errorf("%s ends at offset %d, and Kafka had stored it up to %d. Restore it, or remove %s to import what is left",
			r.path(), end, flushed, r.from.File(kafkadir.RecoveryPointName))
	case start > end:
		err = log.Reset(start)
	case start > log.StartOffset():
		err = log.TruncateBefore(start)
	}
	if err = errors.Join(err, log.Close()); err != nil {
		return err
	}
	// After a crash, Kafka's side files may know of records that never reached the disk.
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	if err := kafkadir.Rewind(dir, names, max(start, end)); err != nil {
		return err
	}
	return dir.Sync()
}
