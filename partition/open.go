package partition

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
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
//
// A log that a [Set] left unclosed may need the Set's journal, which Open reads from the
// directory above dir. If it is not there, that is damage too, and so is a log that its Set knows to be longer.
func Open(dir string, opts Options) (*Log, error) { return open(dir, opts, nil) }

// open opens a log alone if set is nil.
func open(dir string, opts Options, set *Set) (*Log, error) {
	given := Settings{opts.SegmentBytes, opts.SegmentAge, opts.NoSync, opts.Retention, opts.CleanInterval}
	settings, err := given.withDefaults()
	if err != nil {
		return nil, err
	}
	if opts, err = opts.withDefaults(); err != nil {
		return nil, err
	}
	if dir, err = resolve(dir, opts.FS); err != nil {
		return nil, err
	}

	l := &Log{opts: opts, settings: given, set: set}
	l.assemble(dir)
	if opts.ReadOnly {
		l.views.watcher = &watcher{dir: &l.dir, views: &l.views, journals: opts.journals}
		err = l.views.watcher.open(&l.aside)
	} else {
		err = l.openForWriting(settings)
	}
	if err != nil {
		_ = l.release() // the first error says more
		return nil, err
	}
	return l, nil
}

// resolve returns a path that a chdir does not move, since files are opened for as long as a log is.
func resolve(dir string, fsys vfs.FS) (string, error) {
	switch {
	case dir == "":
		return "", errors.New("partition: the directory's name is empty")
	case vfs.IsOS(fsys):
		return filepath.Abs(dir)
	}
	return filepath.Clean(dir), nil
}

// assemble connects the parts of a log that has no files yet.
func (l *Log) assemble(path string) {
	opts, dir := &l.opts, &l.dir
	dir.Dir = manifest.Dir{FS: opts.FS, Path: path}
	dir.sharedLogger = opts.Logger
	// Lowering MaxBatchBytes must leave what is stored readable.
	dir.readLimit = max(opts.MaxBatchBytes, record.DefaultLimit)
	dir.health = health{name: path, readOnly: opts.ReadOnly, onFailure: func(err error) {
		l.views.change(func(*view) {}) // wakes Follow, which has nothing more to wait for
		go l.report(err)               // the caller holds locks that OnError may need
	}}

	budgets := budgetsFor(opts)
	l.views.cache = segmentCache{dir: dir, views: &l.views, open: &budgets.segments, copyIndexes: opts.ReadOnly}
	l.views.current = view{cache: &l.views.cache, sealed: newSealedSet(), cut: &cut{}}
	l.ledger = ledger{dir: dir, views: &l.views, sealed: newSealedSet()}
	l.syncer = syncer{dir: dir, ledger: &l.ledger}
	l.tail = tail{dir: dir, ledger: &l.ledger, views: &l.views, syncer: &l.syncer, cleaning: &l.cleaner.schedule, onAppend: opts.OnAppend}
	l.intake = intake{codec: opts.Codec, maxBytes: opts.MaxBatchBytes, trustsRecords: opts.NoRecordCheck}
	l.queue = queue{health: &dir.health, tail: &l.tail, upkeep: &l.upkeep, codec: opts.Codec, mergeBytes: min(mergedBatchBytes, opts.MaxBatchBytes)}
	l.queue.directBytes = directBytes
	if l.set != nil {
		l.queue.directBytes = journal.SmallBytes
	}
	l.queue.changed.L = &l.queue.mu
	l.upkeep = upkeep{health: &dir.health, queue: &l.queue}
	l.truncator = truncator{dir: dir, queue: &l.queue, tail: &l.tail, ledger: &l.ledger, views: &l.views, upkeep: &l.upkeep}
	l.cleaner.assemble(l, &budgets.compaction)
	l.aside.dir = dir
}

// openForWriting first reads all that it needs, so that a directory which it
// refuses is left as it was. Only then does it write.
func (l *Log) openForWriting(settings Settings) (err error) {
	if err := l.dir.Make(); err != nil {
		return err
	}
	if l.dirLock, err = l.dir.FS.Lock(l.dir.Path); err != nil {
		return err
	}
	return l.openLocked(settings)
}

// openLocked goes on from there, in a directory whose lock the caller holds.
func (l *Log) openLocked(settings Settings) error {
	layout, err := l.dir.soundLayout()
	if err != nil {
		return err
	}
	if !layout.Marked && len(layout.Tails) == 0 && layout.Has(journal.TableName) {
		return fmt.Errorf("%s has a %s, so it is a Set's directory, and its logs are the directories in it", l.dir.Path, journal.TableName)
	}
	owed, err := l.owedByJournal(layout)
	if err != nil {
		return err
	}
	found, err := findLog(&l.dir, layout, owed, nil)
	if err != nil {
		return err
	}
	if l.tail.stranded, err = found.findStranded(); err != nil {
		return err
	}
	if err := l.aside.survey(layout, l.tail.stranded); err != nil {
		return err
	}

	if !layout.Marked {
		err = l.createMark(layout)
	} else if found.mark().VouchesForNothing() {
		// The Open that made this mark may have died before its name was durable.
		err = l.dir.Sync()
	}
	if err != nil {
		return err
	}
	if err := l.ledger.open(layout); err != nil {
		return err
	}
	if err := l.recover(found); err != nil {
		return err
	}
	if l.set != nil {
		l.ledger.join(l.set.journal, &l.syncer)
	}
	l.ledger.publish(l.tail.show)
	l.queue.align()
	opened := l.views.load()
	l.dir.surveyUsage(&opened)
	l.aside.noteEnd(opened.summary.Next)
	l.apply(settings)
	return nil
}

func (l *Log) owedByJournal(layout *manifest.Layout) (journal.Owed, error) {
	if l.set != nil {
		return l.set.journal.Owed(layout)
	}
	return readOwed(&journal.Finder{ForWriting: true}, layout)
}

// readOwed is for a log that is opened alone. One that has never been in a Set or backed up has no LogID,
// and nothing is read for it. The Set of any other may know it to be an older copy.
func readOwed(finder *journal.Finder, layout *manifest.Layout) (journal.Owed, error) {
	if mark := layout.Slots.Mark; mark.LogID == 0 && !mark.DependsOnJournal() {
		return journal.Owed{}, nil
	}
	return finder.Owed(layout)
}

// createMark makes a new directory, or one that Kafka wrote, a log of kauri's.
func (l *Log) createMark(layout *manifest.Layout) (err error) {
	d := &l.dir
	if len(layout.Tails) == 0 {
		if err := d.createEmpty(manifest.LogName(0)); err != nil {
			return err
		}
	}
	if l.set == nil {
		err = syncParents(d.FS, d.Path)
	} else {
		layout.Slots.Mark.LogID = journal.NewID()
		err = d.FS.SyncDir(l.set.dir.Path) // OpenSet has synced those above
	}
	if err != nil {
		return err
	}
	if err := d.Sync(); err != nil {
		return err
	}
	layout.Slots, err = d.CreateMark(layout.Slots.Mark)
	return err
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
