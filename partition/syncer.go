package partition

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// The syncer syncs the tail in place. Both the flusher and a checkpoint of the Set's journal ask
// for that, and they must take turns: the kernel reports a failed write to only one of two
// syncs, and the other would vouch for bytes that are lost. A flusher whose group
// goes through the journal does not come here, so no checkpoint holds it up.
//
// The syncer is the log's side of [journal.Log].
type syncer struct {
	dir    *directory
	ledger *ledger
	syncs  atomic.Int64

	lock iolock.Mutex // held to sync, cut or close the tail's file

	mu        sync.Mutex
	journaled written // what the journal may have of the tail, and no sync has covered; or zero
}

// written is the batches that the tail's file had at one moment.
type written struct {
	file vfs.File
	segment.Summary
}

// noteJournaled must come before the journal gets any of w.
func (s *syncer) noteJournaled(w written) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journaled = w
}

// sync makes w survive a power cut, and then moves the mark up. Recovery keeps sound batches
// above the mark, so the mark needs a sync of its own only if the caller asks for one.
// Any error ends writing.
func (s *syncer) sync(w written, syncMark bool) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.syncLocked(w, syncMark)
}

func (s *syncer) syncLocked(w written, syncMark bool) error {
	if err := s.dir.failed(); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return s.dir.fail(err)
	}
	s.syncs.Add(1)
	s.mu.Lock()
	if s.journaled.Size <= w.Size {
		s.journaled = written{}
	}
	s.mu.Unlock()
	if syncMark {
		return s.ledger.commit(func(mark *manifest.Mark) { mark.Tail = manifest.Segment{Summary: w.Summary} })
	}
	return s.ledger.advance(w.Summary)
}

// takeOver runs a step after which a checkpoint has nothing left to sync, because the
// step itself syncs the tail or gives it up. The caller owns the tail.
func (s *syncer) takeOver(step func() error) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.noteJournaled(written{})
	return step()
}

func (s *syncer) SyncSegment() error {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.mu.Lock()
	w := s.journaled
	s.mu.Unlock()
	if w.file == nil {
		return s.dir.failed()
	}
	return s.syncLocked(w, false)
}

var errNotAppending = errors.New("the log is not being appended to")

func (s *syncer) Depend(on manifest.Dependence) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	if err := s.dir.writable(); err != nil || s.ledger.mark().Journal == on {
		return err
	}
	return s.ledger.change(func(mark *manifest.Mark) error {
		mark.Journal = on
		if mark.DependsOnJournal() && (mark.AtRest || mark.Intent == manifest.Cut || mark.Intent == manifest.Reset) {
			return errNotAppending
		}
		return nil
	}, func() {})
}
