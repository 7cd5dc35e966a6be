package partition

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// A Set is the logs under one directory, such as one for each tenant of a service. They keep
// every promise of a log that is opened alone, and share what would otherwise grow with their number:
// syncs, descriptors, mappings, compaction's memory, and threads that wait for the disk.
//
// While several logs are busy, their small appends become durable through one journal,
// which lies beside their directories. A log's directory is then not whole by itself, and
// says so: a copy of it is refused. It is whole again once the log is closed, or the Set has been
// quiet for some seconds. So copy a log with [Log.Backup], or after a crash copy the Set's whole directory.
//
// Its methods are safe for concurrent use.
type Set struct {
	dir     manifest.Dir // in the pool, with the mode
	pool    *fdpool.FS
	mode    fs.FileMode
	logger  *slog.Logger
	locks   []io.Closer
	budgets *budgets
	journal *journal.Journal

	mu     sync.Mutex
	logs   map[string]*Log // nil for a name that is being opened or removed
	closed bool
	claims sync.WaitGroup // one for each name in logs
}

// logsAtOnce is how many logs Close works on side by side, so that they share their syncs.
const logsAtOnce = 256

// OpenSet opens the Set in dir, and creates the directory if need be. It opens no log.
// While it is open, a second Set gets [ErrLocked].
func OpenSet(dir string, opts SetOptions) (*Set, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if dir, err = resolve(dir, opts.FS); err != nil {
		return nil, err
	}
	pool := fdpool.New(opts.FS, opts.MaxOpenFiles)
	pool.OnSync, pool.LockMode = opts.OnSync, opts.FileMode
	files, err := vfs.WithMode(pool, opts.FileMode)
	if err != nil {
		return nil, fmt.Errorf("partition: FileMode: %w", err)
	}
	s := &Set{
		dir: manifest.Dir{FS: files, Path: dir}, pool: pool, mode: opts.FileMode, logger: opts.Logger, logs: map[string]*Log{},
		budgets: newBudgets(opts.MaxOpenSegments, opts.CompactionBytes),
	}
	if err := s.prepare(opts); err != nil {
		_ = s.unlock() // the first error says more
		return nil, err
	}
	return s, nil
}

func (s *Set) prepare(opts SetOptions) error {
	if err := s.dir.Make(); err != nil {
		return err
	}
	lock, err := opts.FS.Lock(s.dir.Path)
	if err != nil {
		return err
	}
	s.locks = append(s.locks, lock)
	names, err := s.dir.FS.List(s.dir.Path)
	if err != nil {
		return err
	}
	if slices.Contains(names, manifest.MarkName) {
		return fmt.Errorf("%s has a %s, so it is one log's directory, and a Set is the directory above its logs", s.dir.Path, manifest.MarkName)
	}
	if lock, err = s.pool.LockDataDir(s.dir.Path); err != nil {
		return err
	}
	s.locks = append(s.locks, lock)
	if err := syncParents(s.dir.FS, s.dir.Path); err != nil {
		return err
	}
	ringFS, err := vfs.WithMode(s.pool.Unpooled(), s.mode)
	if err != nil {
		return err
	}
	s.journal, err = journal.Open(journal.Config{
		Dir: s.dir, RingFS: ringFS, Bytes: opts.JournalBytes, Eager: opts.EagerJournal,
		Logger: opts.Logger, BeforeRun: opts.BeforeJournal, OnSync: opts.OnSync,
	})
	if err == nil {
		s.finishRemovals(names)
	}
	return err
}

func (s *Set) unlock() (err error) {
	for _, lock := range slices.Backward(s.locks) {
		err = errors.Join(err, lock.Close())
	}
	return err
}

// Open is [Open] for the log in the Set's directory of that name, which is made if need be. A log
// that is open already is [ErrLocked]. Closing the log frees the name.
//
// The name is one element of a path, has no backslash, and is within the file system's limit on length.
// The names of kauri's own files are refused: .lock, log-start-offset-checkpoint, a segment's, and
// some that begin with "kauri.".
//
// Leave Options.FS nil, or pass a file system that wraps [Set.FS]. To read beside the Set,
// also from another process, use [Open] with [Options.ReadOnly].
//
// The Set remembers how far each log had come at its last checkpoint or Close. A directory that has
// been replaced by an older copy of itself is a [*CorruptError], and is not silently short. If a
// directory is missing while the journal has its log's newest records, Open fails with
// [fs.ErrNotExist] until it is back, or [Set.Remove] has given the log up.
func (s *Set) Open(name string, opts Options) (*Log, error) {
	if opts.ReadOnly {
		return nil, errors.New("partition: a Set opens its logs for writing; for ReadOnly, use Open")
	}
	if err := s.claim(name); err != nil {
		return nil, err
	}
	l, err := s.openClaimed(name, opts)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	closed := s.closed
	if !l.dir.closed.Load() { // Options.OnError may have closed it
		s.logs[name] = l
	}
	s.mu.Unlock()
	if closed {
		return nil, errors.Join(errSetClosed, l.Close())
	}
	return l, nil
}

// openClaimed frees the name if it fails.
func (s *Set) openClaimed(name string, opts Options) (_ *Log, err error) {
	defer func() {
		if err != nil {
			s.release(name)
		}
	}()
	if s.journal.Awaits(name) {
		// A new log would take the place of the records in the journal.
		if _, err := s.dir.FS.Stat(s.dir.File(name)); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("partition: the Set's journal has the newest records of %q. Put its directory back, or give them up with Remove: %w", name, err)
		}
	}
	opts.FS = cmp.Or(opts.FS, s.FS())
	opts.FileMode = cmp.Or(opts.FileMode, s.mode)
	opts.budgets = s.budgets
	return open(s.dir.File(name), opts, s)
}

var errSetClosed = fmt.Errorf("%w, along with its Set", ErrClosed)

// claim takes a name until [Set.release].
func (s *Set) claim(name string) error {
	if err := checkLogName(name); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errSetClosed
	}
	if _, taken := s.logs[name]; taken {
		return &fs.PathError{Op: "lock", Path: s.dir.File(name), Err: ErrLocked}
	}
	s.logs[name] = nil
	s.claims.Add(1)
	return nil
}

func (s *Set) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.logs, name)
	s.claims.Done()
}

// FS returns the file system through which the logs work. Other files that are opened
// through it share the Set's descriptors and threads.
func (s *Set) FS() vfs.FS { return s.pool }

// Close closes the logs that are open, and recovers those that a crash has left depending
// on the journal. Each sound log's directory is then whole by itself. One that cannot be recovered is
// no error here: the Logger hears of it, its records are kept in a file, and opening it tells the cause.
func (s *Set) Close() error {
	s.mu.Lock()
	closed, logs := s.closed, maps.Clone(s.logs)
	s.closed = true
	s.mu.Unlock()
	if closed {
		return errSetClosed
	}
	err := forEach(slices.Sorted(maps.Keys(logs)), func(name string) error {
		if logs[name] == nil {
			return nil
		}
		if err := logs[name].Close(); !errors.Is(err, ErrClosed) {
			return err
		}
		return nil
	})
	s.claims.Wait()
	_ = forEach(s.journal.Unrecovered(), s.recover)
	return errors.Join(err, s.journal.Close(), s.unlock())
}

// recover opens and closes a log, if it is there. The journal keeps the entries of one that does not open.
func (s *Set) recover(name string) error {
	if _, err := s.dir.FS.Stat(filepath.Join(s.dir.File(name), manifest.MarkName)); err != nil {
		return err
	}
	s.claims.Add(1)
	l, err := s.openClaimed(name, Options{Logger: s.logger, MaxBatchBytes: maxBatchBytes})
	if err == nil {
		err = l.Close()
	}
	if err != nil {
		s.logger.Warn("a log could not be recovered, and still depends on the Set's journal", "log", s.dir.File(name), "error", err)
	}
	return err
}

func forEach(names []string, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(logsAtOnce)
	errs := make([]error, len(names))
	for i, name := range names {
		group.Go(func() error {
			errs[i] = do(name)
			return nil
		})
	}
	_ = group.Wait() // errs has them all
	return errors.Join(errs...)
}

// SetStats is what a Set holds, and what its journal has done since OpenSet.
type SetStats struct {
	OpenLogs      int
	DependentLogs int // open or not, whose directories may not be whole without the journal

	JournalGroups int64 // groups of appends that became durable through the journal
	JournalSyncs  int64 // which those shared
	JournalBytes  int64 // written for them
	Checkpoints   int64
}

// Stats describes the Set. It takes time in proportion to the logs.
func (s *Set) Stats() SetStats {
	j := s.journal.Stats()
	s.mu.Lock()
	defer s.mu.Unlock()
	return SetStats{len(s.logs), j.Dependent, j.Entries, j.Syncs, j.Bytes, j.Checkpoints}
}
