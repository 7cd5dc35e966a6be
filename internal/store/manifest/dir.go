package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Kafka ignores files with these names.
const (
	MarkName = "kauri.mark"
	ListName = "kauri.segments"
	CutName  = "kauri.cut"
)

// RemovedPrefix starts the name of a log's directory while its Set deletes it. No Kafka topic can have it.
const RemovedPrefix = "kauri.removed+"

// These start the names of the directories in a node's backup that do not count: the first
// copy of a log until its run has finished, and a copy that a later one did not go on from.
const (
	FirstCopyPrefix = "kauri.new+"
	ReplacedPrefix  = "kauri.replaced+"
)

// IsPassedOver reports whether a directory among those of logs is, by its name, not one of them.
func IsPassedOver(name string) bool {
	return strings.HasPrefix(name, RemovedPrefix) || strings.HasPrefix(name, FirstCopyPrefix) || strings.HasPrefix(name, ReplacedPrefix)
}

// EpochsName is Kafka's file of leader epochs. kauri replaces it through a temporary file,
// which a crash may leave behind.
const EpochsName = "leader-epoch-checkpoint"

// A queue's directory holds these two: its readers' acknowledgements, and the directory of its log.
const (
	QueueReadersName = "kauri.readers"
	QueueRecordsName = "records"
)

const (
	// TempExt ends the name of a file that a rename has yet to put in place.
	TempExt = ".tmp"
	// CleanedExt names compaction's output until the swap. Kafka, too, discards such a file.
	CleanedExt = segment.LogExt + ".cleaned"
	// SpareExt names an empty file that reserves a directory entry for a new segment.
	SpareExt = segment.LogExt + TempExt
)

// Dir is a partition directory.
type Dir struct {
	FS   vfs.FS
	Path string
}

// File returns the path of a file in the directory.
func (d Dir) File(name string) string { return filepath.Join(d.Path, name) }

// Segment returns the path of one of a segment's files.
func (d Dir) Segment(base int64, ext string) string { return d.File(segment.Name(base, ext)) }

// LogName returns the name of a segment's .log file.
func LogName(base int64) string { return segment.Name(base, segment.LogExt) }

// ErrUnsure marks a failed [Dir.Sync], after which nobody knows which names would survive a
// power cut.
var ErrUnsure = errors.New("the directory's names may not be durable")

// Sync makes the directory's names durable. Its error matches [ErrUnsure], unless the
// process was [OutOfDescriptors] and so the sync never began.
func (d Dir) Sync() error {
	err := d.FS.SyncDir(d.Path)
	if err != nil && !OutOfDescriptors(err) {
		return fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	return err
}

// OutOfDescriptors reports whether err is from an open for which the process or
// the system had no descriptor. That call has done nothing, and may be tried again.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Make creates the directory and its parents, if need be. It syncs nothing.
func (d Dir) Make() error {
	info, err := d.FS.Stat(d.Path)
	if err == nil && !info.IsDir {
		return fmt.Errorf("%s is a file, and a log is a directory", d.Path)
	}
	parent := Dir{d.FS, filepath.Dir(d.Path)}
	if !errors.Is(err, fs.ErrNotExist) || parent.Path == d.Path {
		return err
	}
	if err := parent.Make(); err != nil {
		return err
	}
	if err := d.FS.Mkdir(d.Path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Read returns a file's contents, or its first limit bytes.
func (d Dir) Read(name string, limit int64) ([]byte, error) {
	file, err := d.FS.Open(d.File(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(size, limit))
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// Create makes an empty file that admits no account which one of the named originals shuts
// out. See [vfs.CreateLike].
func (d Dir) Create(name string, originals ...string) (vfs.File, error) {
	paths := make([]string, len(originals))
	for i, original := range originals {
		paths[i] = d.File(original)
	}
	return vfs.CreateLike(d.FS, d.File(name), paths...)
}

// CreateMode is [vfs.FS.Create] for a file that gets mode, less the umask. A file system that wraps the
// real one may hide its CreateMode method. The other rights are then removed before the file is returned.
func CreateMode(fsys vfs.FS, path string, mode fs.FileMode) (vfs.File, error) {
	if creator, ok := fsys.(interface {
		CreateMode(path string, mode fs.FileMode) (vfs.File, error)
	}); ok {
		return creator.CreateMode(path, mode)
	}
	file, err := fsys.Create(path)
	if err != nil || file.OSFile() == nil {
		return file, err
	}
	info, err := file.OSFile().Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	_ = file.OSFile().Chmod(info.Mode().Perm() & mode) // a file system that refuses this ignores a mode at creation too
	return file, nil
}

// Replace puts data under name, whole or not at all. The name is durable after the next [Dir.Sync].
//
// The new file is as private as the file that it replaces, and as the originals from which
// data is derived. With no originals, it is as private as the mark.
func (d Dir) Replace(name string, data []byte, originals ...string) error {
	if len(originals) == 0 {
		originals = []string{MarkName}
	}
	file, err := d.Create(name+TempExt, append(slices.Clip(originals), name)...)
	if err != nil {
		return err
	}
	return d.putInPlace(name, fillAndClose(file, data))
}

// Write is [Dir.Replace] for a name that nothing reads yet, and so needs no temporary file.
func (d Dir) Write(name string, data []byte, originals ...string) error {
	file, err := d.Create(name, originals...)
	if err != nil {
		return err
	}
	return fillAndClose(file, data)
}

func fillAndClose(file vfs.File, data []byte) (err error) {
	if len(data) > 0 {
		if _, err = file.WriteAt(data, 0); err == nil {
			err = file.Sync()
		}
	}
	return errors.Join(err, file.Close())
}

// putInPlace gives a temporary file its name, or removes it if writing it failed with err.
func (d Dir) putInPlace(name string, err error) error {
	temp := d.File(name + TempExt)
	if err == nil {
		err = d.FS.Rename(temp, d.File(name))
	}
	if err != nil {
		_ = d.FS.Remove(temp) // the next Open removes it otherwise
	}
	return err
}

// Remove unlinks a file if it exists.
func (d Dir) Remove(name string) error {
	if err := d.FS.Remove(d.File(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveTree removes a file, a link, or a directory with all that is in it, if it exists. It never
// follows a link, since it looks into a path only once that has refused to go as not empty.
func (d Dir) RemoveTree(name string) error {
	err := d.Remove(name)
	if !errors.Is(err, fs.ErrExist) { // which matches ENOTEMPTY
		return err
	}
	tree := Dir{d.FS, d.File(name)}
	names, err := d.FS.List(tree.Path)
	for _, name := range names {
		err = cmp.Or(err, tree.RemoveTree(name))
	}
	if err != nil {
		return err
	}
	return d.Remove(name)
}

func (d Dir) corrupt(name string, position, offset int64, cause error) error {
	return &segment.CorruptError{File: d.File(name), Position: position, Offset: offset, Err: cause}
}
