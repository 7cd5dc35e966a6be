package queue

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// The store holds the queue's log, and opens it again when it must: after a failed sync, which is
// final for an open log, and around a repair. No offset that a reader has seen is ever given out again.
type store struct {
	path    string
	options partition.Options
	logger  *slog.Logger
	mender  *mender // nil unless SetAsideDamage
	grown   signal  // the log's end may have moved

	end atomic.Int64 // the highest end that the log has had

	lock   iolock.RWMutex // guards the rest; its readers use the log
	log    *partition.Log // nil if opening it has failed
	closed bool
}

var errNotOpen = errors.New("the queue's log has failed, and does not open again")

// use runs work on the log. If the log had first to be opened or repaired, it runs work again.
func (s *store) use(work func(*partition.Log) error) error {
	log, err := s.try(work)
	if errors.Is(err, errNotOpen) {
		if _, err := s.reopen(nil, nil); err != nil {
			return err
		}
		log, err = s.try(work)
	}
	for repaired := s.mender != nil; repaired && errors.Is(err, ErrCorrupt); {
		if repaired, err = s.reopen(log, err); err != nil {
			return err
		}
		log, err = s.try(work)
	}
	if err != nil && log != nil && log.Stats().Err != nil {
		// The work is not repeated, since records that it failed to sync may have been stored.
		if _, err := s.reopen(log, nil); err != nil {
			s.logger.Error("the log has failed and does not open again; the next call will try", "error", err)
		}
	}
	return err
}

// try runs work once, and returns the log that it ran on.
func (s *store) try(work func(*partition.Log) error) (*partition.Log, error) {
	s.lock.RLock()
	defer s.lock.RUnlock()
	switch {
	case s.closed:
		return nil, ErrClosed
	case s.log == nil:
		return nil, errNotOpen
	}
	return s.log, work(s.log)
}

// awaitUsers returns once all work that has begun is done.
func (s *store) awaitUsers() {
	s.lock.Lock()
	defer s.lock.Unlock()
}

// reopen replaces a log, unless another goroutine has. found is damage to repair meanwhile, or nil.
// It reports whether that damage may be gone.
func (s *store) reopen(old *partition.Log, found error) (repaired bool, err error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.closed || s.log != nil && s.log != old {
		return true, nil
	}
	defer s.grown.raise()
	if s.log != nil {
		_ = s.log.Close() // opening it tells whether its trouble lasts
		s.log = nil
	}
	if found != nil {
		// Open reads no sealed segment, and so would not find this damage.
		if repaired, err = s.mender.mend(found, s.mender.salvageSegment); err != nil {
			return false, err
		}
	}
	return repaired, s.open()
}

// open opens the log. The caller holds the lock, or is Open.
func (s *store) open() error {
	options := s.options
	options.OnAppend = s.noteEnd
	log, err := partition.Open(s.path, options)
	for repaired := s.mender != nil; repaired && errors.Is(err, ErrCorrupt); {
		if repaired, err = s.mender.mend(err, s.mender.giveUpSegments); err != nil {
			return err
		}
		log, err = partition.Open(s.path, options)
	}
	if err != nil {
		return err
	}
	if s.mender != nil {
		s.mender.trim()
	}
	if err := s.keepEnd(log); err != nil {
		return errors.Join(err, log.Close())
	}
	s.log = log
	s.noteEnd(log.EndOffset())
	return nil
}

// tolerate returns err, unless it is damage that the options say to go on from.
func (s *store) tolerate(err error) error {
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	if s.mender == nil {
		return fmt.Errorf("%w; restore the queue's directory, or go on with what is left by setting SetAsideDamage", err)
	}
	s.mender.noteRepair(err)
	return nil
}

// keptAside returns the bytes of damaged files that lie in the room which is meant for them.
func (s *store) keptAside() int64 {
	if s.mender == nil {
		return 0
	}
	return s.mender.kept.Load()
}

func (s *store) noteEnd(end int64) {
	s.end.Store(end)
	s.grown.raise()
}

// keepEnd gives a log that has lost its last records its old end back. Otherwise new records
// would get offsets that a reader has passed, and it would skip them.
func (s *store) keepEnd(log *partition.Log) error {
	found, end := log.EndOffset(), s.end.Load()
	if found >= end {
		return nil
	}
	cause := damage(fmt.Sprintf("%s ends at offset %d, but records up to %d have been read from it", s.path, found, end-1))
	if err := s.tolerate(cause); err != nil {
		return err
	}
	s.mender.noteLoss(found, end, cause)
	// A batch without records, as compaction leaves them, holds the place of the last offset.
	batch, err := record.Encode(end-1, record.Options{}, record.Record{})
	if err != nil {
		return err
	}
	if batch, _, err = batch.Rewrite(nil, 0, record.Rewrite{Keep: func(*record.Record) bool { return false }}); err != nil {
		return err
	}
	if err := log.EnqueueCopy(batch); err != nil {
		return err
	}
	return log.Sync()
}

func (s *store) close() error {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.closed = true
	if s.log == nil {
		return nil
	}
	return s.log.Close()
}
