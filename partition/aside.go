package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
)

// stranded is the [manifest.Stranded] end of the tail: a bad batch above the mark, with a
// sound batch after it. The bytes move to a file of their own before the segment is cut.
//
// On a full disk they stay where they are, behind the resting tail, and the mark goes on
// saying that the tail is not at rest. Whatever would overwrite or remove them calls
// [tail.setAside] first, and fails for as long as that does.
type stranded struct {
	base           int64 // of the segment
	position, size int64
	end            int64  // the log end offset, where they belonged
	name           string // of the file that is to hold them
}

// findStranded returns nil unless a sound batch lies among the tail's torn bytes.
func (f *finding) findStranded() (*stranded, error) {
	if f.tail == nil || f.mark().Intent == manifest.Cut {
		return nil, nil
	}
	kept := f.tail.Summary()
	// In a file that another program wrote, the scan has refused such damage.
	if kept.Size == f.fileSize || f.rule() != manifest.Unsynced {
		return nil, nil
	}
	path := f.dir.logPath(kept.Base)
	file, err := f.dir.openLog(path, kept.Base)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	verdict, err := f.rule().Judge(f.dir.source(file, path, kept.Base, f.fileSize), kept.Size, kept.Next)
	if verdict != manifest.Stranded {
		return nil, err
	}
	s := &stranded{base: kept.Base, position: kept.Size, size: f.fileSize - kept.Size, end: kept.Next}
	s.name, err = manifest.AsideName(s.end, io.NewSectionReader(file, s.position, s.size))
	return s, err
}

// setAside moves the stranded bytes, if there are any, from the tail to their own
// file. The queue is paused. After an error it may be called again.
func (t *tail) setAside() error {
	s := t.stranded
	if s == nil {
		return nil
	}
	if err := s.save(t.dir); err != nil {
		return fmt.Errorf("%s cannot change until %d bytes after a bad batch are saved: %w", t.dir.logPath(s.base), s.size, err)
	}
	if err := t.dir.syncDir(); err != nil {
		return err
	}
	if err := t.dir.cutFile(s.base, s.position, nil); manifest.OutOfDescriptors(err) {
		return err
	} else if err != nil {
		return t.dir.fail(err)
	}
	t.stranded = nil
	return nil
}

func (s *stranded) save(dir *directory) error {
	// The file has its name only once it is whole and synced.
	if _, err := dir.FS.Stat(dir.File(s.name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := dir.openLog(dir.logPath(s.base), s.base)
	if err != nil {
		return err
	}
	defer file.Close()
	return dir.WriteAside(s.name, s.base, io.NewSectionReader(file, s.position, s.size))
}

// asideFiles reports and expires the set-aside files that Open found or made.
type asideFiles struct {
	dir   *directory
	files []asideFile // guarded by the upkeep lock
	bytes atomic.Int64
	atEnd bool // [Stats.EndsAtSetAside]
}

type asideFile struct {
	name  string
	size  int64
	since time.Time
}

// survey counts and logs the set-aside files in a directory, and the file that s
// is about to become unless s is nil.
func (a *asideFiles) survey(layout *manifest.Layout, s *stranded) error {
	if s != nil {
		// A possible loss of acknowledged records is too grave to discard.
		logger := a.dir.logger()
		if !logger.Enabled(context.Background(), slog.LevelError) {
			logger = slog.Default().With("log", a.dir.Path)
		}
		logger.Error("after a crash the log ends at a bad batch, and sound batches that may have been acknowledged follow it; "+
			"they are no longer in the log, and the writer keeps them in a file",
			"end", s.end, "bytes", s.size, "file", a.dir.File(s.name))
		a.files = append(a.files, asideFile{s.name, s.size, time.Now()})
		a.bytes.Add(s.size)
	}
	for _, name := range layout.Names {
		if !manifest.IsAside(name) || s != nil && name == s.name {
			continue
		}
		info, err := a.dir.FS.Stat(a.dir.File(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		a.dir.logger().Warn("bytes that an earlier recovery set aside are still there; remove the file once they are not needed", "file", a.dir.File(name))
		a.files = append(a.files, asideFile{name, info.Size, info.ModTime})
		a.bytes.Add(info.Size)
	}
	return nil
}

// noteEnd takes the log end offset that recovery arrived at.
func (a *asideFiles) noteEnd(end int64) {
	a.atEnd = slices.ContainsFunc(a.files, func(file asideFile) bool {
		offset, ok := manifest.AsideOffset(file.name)
		return ok && offset == end
	})
}

// expire removes the files that are older than maxAge, since their records would
// by now have expired from the log too.
func (a *asideFiles) expire(maxAge time.Duration) error {
	var errs []error
	a.files = slices.DeleteFunc(a.files, func(file asideFile) bool {
		if time.Since(file.since) <= maxAge {
			return false
		}
		// The file is absent if the bytes are still stranded, or a person has removed it.
		err := a.dir.FS.Remove(a.dir.File(file.name))
		if err == nil {
			a.bytes.Add(-file.size)
			a.dir.logger().Info("set-aside bytes expired", "file", a.dir.File(file.name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return err == nil
	})
	return errors.Join(errs...)
}
