package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// stranded is what follows a bad batch above the mark, if a sound batch is in it.
//
// Two stories fit. A power cut may have stored the pages of one unacknowledged
// write out of order. Or the batches were acknowledged, the mark had yet to reach
// the disk, and one of them has since rotted. The log ends before the bad batch
// either way, since it must open unattended after a power cut. But the bytes move
// to a file of their own before the segment is cut.
//
// On a full disk they stay where they are, behind the resting tail, and the mark
// goes on saying that the tail is not at rest. Whatever would overwrite or remove
// them calls [Log.setAside] first, and fails for as long as that does.
type stranded struct {
	base           int64 // of the segment
	position, size int64
	name           string // of the file that is to hold them
}

// findStranded returns nil unless f's tail is followed by a sound batch.
func (l *Log) findStranded(f *finding) (*stranded, error) {
	if f.tail == nil || f.mark().Intent == manifest.Cut {
		return nil, nil
	}
	kept := f.tail.Summary()
	// In a file that another program wrote, the scan has refused such damage.
	if kept.Size == f.fileSize || !f.endsInOurWrites() {
		return nil, nil
	}
	path := l.dir.Segment(kept.Base, segment.LogExt)
	file, err := l.openLog(path, kept.Base)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	follows, err := f.tail.SoundBatchFollows(l.source(file, path, &segment.Summary{Base: kept.Base, Size: f.fileSize}))
	if !follows || err != nil {
		return nil, err
	}
	s := &stranded{base: kept.Base, position: kept.Size, size: f.fileSize - kept.Size}
	s.name, err = manifest.AsideName(kept.Next, io.NewSectionReader(file, s.position, s.size))
	return s, err
}

// announceStranded tells of a possible loss of acknowledged records. That is too
// grave to discard, so without a logger that takes errors it goes to slog's default.
func (l *Log) announceStranded(s *stranded, end int64) {
	logger := l.logger
	if !logger.Enabled(context.Background(), slog.LevelError) {
		logger = slog.Default().With("log", l.dir.Path)
	}
	logger.Error("after a crash the log ends at a bad batch, and sound batches that may have been acknowledged follow it; "+
		"they are no longer in the log, and the writer keeps them in a file",
		"end", end, "bytes", s.size, "file", l.dir.File(s.name))
}

// setAside moves the stranded bytes, if there are any, from the tail to their own
// file. The queue is paused. After an error it may be called again.
func (l *Log) setAside() error {
	s := l.tail.stranded
	if s == nil {
		return nil
	}
	if err := l.copyAside(s); err != nil {
		return fmt.Errorf("%s cannot change until %d bytes after a bad batch are saved: %w", l.dir.Segment(s.base, segment.LogExt), s.size, err)
	}
	if err := l.syncDir(); err != nil {
		return err
	}
	if err := l.cutFile(s.base, s.position, nil); manifest.OutOfDescriptors(err) {
		return err
	} else if err != nil {
		return l.fail(err)
	}
	l.tail.stranded = nil
	return nil
}

func (l *Log) copyAside(s *stranded) error {
	// The file has its name only once it is whole and synced.
	if _, err := l.dir.FS.Stat(l.dir.File(s.name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := l.openLog(l.dir.Segment(s.base, segment.LogExt), s.base)
	if err != nil {
		return err
	}
	defer file.Close()
	return l.dir.WriteAside(s.name, s.base, io.NewSectionReader(file, s.position, s.size))
}

// An asideFile is a set-aside file that Open found or made.
type asideFile struct {
	name  string
	size  int64
	since time.Time
}

// noteAside counts the set-aside files in a directory, and s, which may be nil.
func (l *Log) noteAside(layout *manifest.Layout, s *stranded) error {
	var files []asideFile
	for _, name := range layout.Names {
		if !manifest.IsAside(name) || s != nil && name == s.name {
			continue
		}
		info, err := l.dir.FS.Stat(l.dir.File(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		l.logger.Warn("bytes that an earlier recovery set aside are still there; remove the file once they are not needed", "file", l.dir.File(name))
		files = append(files, asideFile{name, info.Size, info.ModTime})
	}
	if s != nil {
		files = append(files, asideFile{s.name, s.size, time.Now()})
	}
	for _, file := range files {
		l.counters.setAsideBytes.Add(file.size)
	}
	l.cleaner.aside = files
	return nil
}

// noteEndAtAside runs once Open knows the log's end.
func (l *Log) noteEndAtAside() {
	end := l.EndOffset()
	l.counters.endsAtSetAside.Store(slices.ContainsFunc(l.cleaner.aside, func(file asideFile) bool { return manifest.IsAsideAt(file.name, end) }))
}

// surveyAside has a ReadOnly log report what a writer's Open would.
func (l *Log) surveyAside() error {
	f, before := l.watcher.seen, l.views.load()
	s, searchErr := l.findStranded(f)
	if s != nil || searchErr != nil {
		// A live writer may have filled the gap between the scan and the search.
		if err := l.refresh(); err != nil {
			return err
		}
		if after := l.views.load(); after.version != before.version || after.summary != before.summary {
			s, searchErr = nil, nil
		}
	}
	if searchErr != nil {
		return searchErr
	}
	if s != nil {
		l.announceStranded(s, before.summary.Next)
	}
	return l.noteAside(f.layout, s)
}

// expireAside removes the set-aside files that have been there for MaxAge, since
// their records would by now have expired from the log too.
func (l *Log) expireAside(now time.Time) error {
	maxAge := l.opts.Retention.MaxAge
	if maxAge == 0 {
		return nil
	}
	var errs []error
	l.cleaner.aside = slices.DeleteFunc(l.cleaner.aside, func(file asideFile) bool {
		if now.Sub(file.since) <= max(maxAge, l.expiryGrace()) {
			return false
		}
		// The file is absent if the bytes are still stranded, or a person has removed it.
		err := l.dir.FS.Remove(l.dir.File(file.name))
		if err == nil {
			l.counters.setAsideBytes.Add(-file.size)
			l.logger.Info("set-aside bytes expired", "file", l.dir.File(file.name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return err == nil
	})
	return errors.Join(errs...)
}
