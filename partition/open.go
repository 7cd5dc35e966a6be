package partition

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Open opens the log in dir, and creates both if need be. The directory may be
// a partition that Kafka wrote; the first Open then reads all of it. In Kafka's log
// directory, it starts where Kafka's checkpoint says.
//
// After a crash Open checks the last segment and cuts a torn tail. If a sound
// batch is in that tail, it saves the bytes first: see [Stats.SetAsideBytes]. After
// Close it reads no record. If it finds damage it returns a [*CorruptError] and has
// changed nothing. A second writer gets [ErrLocked].
func Open(dir string, opts Options) (*Log, error) {
	given := Settings{opts.SegmentBytes, opts.SegmentAge, opts.NoSync, opts.Retention, opts.CleanInterval}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if dir == "" {
		return nil, errors.New("partition: the directory's name is empty")
	}
	if opts.FS == vfs.OS() {
		// Files are opened for as long as the log is, so a chdir must not move it.
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	dir = filepath.Clean(dir)

	l := &Log{opts: opts, given: given, dir: manifest.Dir{FS: opts.FS, Path: dir}, logger: opts.Logger.With("log", dir)}
	l.queue.changed.L = &l.queue.mu
	l.ledger.sealed = newSealedSet()
	l.views.current = view{sealed: newSealedSet(), cut: &cut{}}
	if opts.ReadOnly {
		err = l.openForReading()
	} else {
		err = l.openForWriting()
	}
	if err != nil {
		l.closed.Store(true)
		_ = l.release() // the first error says more
		return nil, err
	}
	return l, nil
}

func (l *Log) openForReading() error {
	if err := l.refresh(); err != nil {
		return err
	}
	return l.surveyAside()
}

func (l *Log) openForWriting() (err error) {
	if err := l.dir.Make(); err != nil {
		return err
	}
	if l.lock, err = l.dir.FS.Lock(l.dir.Path); err != nil {
		return err
	}
	layout, err := l.survey()
	if err != nil {
		return err
	}
	f, err := l.inspect(layout, nil)
	if err != nil {
		return err
	}
	if l.tail.stranded, err = l.findStranded(f); err != nil {
		return err
	}
	if l.tail.stranded != nil {
		l.announceStranded(l.tail.stranded, f.tail.Summary().Next)
	}
	if err := l.noteAside(layout, l.tail.stranded); err != nil {
		return err
	}
	if !layout.Marked {
		err = l.markDirectory(layout)
	} else if f.mark().VouchesForNothing() {
		// The Open that made this mark may have died before its name was durable.
		err = l.dir.Sync()
	}
	if err != nil {
		return err
	}
	if l.ledger.mark, err = l.dir.EditMark(layout.Slots); err != nil {
		return err
	}
	l.ledger.list = layout.List
	for _, sealed := range layout.Sealed {
		l.ledger.add(sealed)
	}
	if err := l.recover(f); err != nil {
		return err
	}
	l.publishLedger()
	l.queue.align(nil, l.tail.summary())
	l.noteEndAtAside()
	l.startCleaning()
	return nil
}

// publishLedger shows readers the log that the ledger and the resting tail make.
func (l *Log) publishLedger() {
	mark := l.ledger.mark.Mark()
	l.views.change(func(v *view) {
		v.start, v.sealed = mark.Start, l.ledger.sealed.Clone()
		v.cutting, v.err = nil, nil
		l.tail.show(v)
	})
}

// markDirectory makes a new or foreign directory ours.
func (l *Log) markDirectory(layout *manifest.Layout) (err error) {
	if err := syncParents(l.dir.FS, l.dir.Path); err != nil {
		return err
	}
	if len(layout.Tails) == 0 {
		if err := l.createEmpty(segment.Name(0, segment.LogExt)); err != nil {
			return err
		}
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	layout.Slots, err = l.dir.CreateMark(layout.Slots.Mark)
	return err
}

// createEmpty makes a file that is as private as the named originals.
func (l *Log) createEmpty(name string, originals ...string) error {
	file, err := l.dir.Create(name, originals...)
	if err != nil {
		return err
	}
	return file.Close()
}

// syncParents makes the whole path durable, since the caller or a crashed Open
// may just have made any part of it.
func syncParents(fsys vfs.FS, dir string) error {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		err := fsys.SyncDir(parent)
		// These come from directories that we cannot have changed.
		beyondUs := errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) ||
			errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)
		if err != nil && !beyondUs {
			return err
		}
	}
	return nil
}
