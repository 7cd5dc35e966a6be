package partition

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A directory is the log's files, as all its parts use them. It has the log's
// health too, because any part's work on a file can be what ends writing.
type directory struct {
	manifest.Dir
	health
	usage        usage
	sharedLogger *slog.Logger
	readLimit    int // the largest batch that is read, in bytes, stored or decompressed
}

// logger names the log in each line. It is made anew, since thousands of logs that each kept one would take megabytes.
func (d *directory) logger() *slog.Logger { return d.sharedLogger.With("log", d.Path) }

func (d *directory) syncDir() error { return d.failIfUnsure(d.Sync()) }

// source describes the first size bytes of the segment at base, for reading.
func (d *directory) source(file io.ReaderAt, path string, base, size int64) segment.Source {
	return segment.Source{File: file, Path: path, Base: base, Size: size, Limit: d.readLimit}
}

func (d *directory) logPath(base int64) string { return d.Segment(base, segment.LogExt) }

// openLog opens a segment's batches. The log lists the file, so its absence is damage.
func (d *directory) openLog(path string, base int64) (vfs.File, error) {
	file, err := d.FS.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &CorruptError{File: path, Offset: base, Err: errors.New("the segment is missing")}
	}
	return file, err
}

// createEmpty makes a file that is as private as the named originals.
func (d *directory) createEmpty(name string, originals ...string) error {
	file, err := d.Create(name, originals...)
	if err != nil {
		return err
	}
	return file.Close()
}

// cutFile durably cuts a segment's file to size bytes, followed by kept.
func (d *directory) cutFile(base, size int64, kept []byte) error {
	file, err := d.FS.Edit(d.logPath(base))
	if err != nil {
		return err
	}
	// Writing first reuses the space that the file has, in case the disk is full.
	if len(kept) > 0 {
		_, err = file.WriteAt(kept, size)
	}
	if err == nil {
		err = file.Truncate(size + int64(len(kept)))
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
