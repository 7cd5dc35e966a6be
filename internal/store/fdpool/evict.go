package fdpool

// The queue is a clock: a file at its front that has been used since it was last there goes to the
// back, and otherwise loses its descriptor. So using a file that has one takes no lock of the pool's.

import (
	"cmp"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// The process can run out of descriptors while the pool is within its limit,
// since sockets and the rest of the program draw on the same supply.
const (
	// briefPatience is for a call whose failure does no lasting harm.
	briefPatience = time.Second
	// longPatience is for a file being written. Its log must treat a failed write or sync
	// as final, so it is better to wait.
	longPatience = time.Minute

	retryPause = 5 * time.Millisecond
)

// withDescriptor runs a call that opens something. While the call finds no free descriptor,
// it evicts an idle file, or else waits, and tries again.
func (s *FS) withDescriptor(patience time.Duration, call func() error) error {
	var deadline time.Time
	for {
		err := call()
		switch {
		case err == nil || !manifest.OutOfDescriptors(err):
			return err
		case deadline.IsZero():
			s.scarce.Store(true)
			deadline = time.Now().Add(patience)
		case time.Now().After(deadline):
			return err
		}
		if closed, _ := s.evict(0); !closed {
			time.Sleep(retryPause)
		}
	}
}

// makeRoom evicts files until one more descriptor fits the limit, or none can go. It waits for no sync.
func (s *FS) makeRoom() {
	for more := true; more; {
		_, more = s.evict(s.limit)
	}
}

// maxLeaving is by how much the leaving files may exceed the limit.
func (s *FS) maxLeaving() int { return s.limit/8 + 1 }

// awaitRoom holds back a writer that needs a descriptor, while files cannot leave as fast as
// they are written. Otherwise a slow disk under many logs would use up every descriptor.
func (f *file) awaitRoom() {
	s := f.fs
	for s.backedUp.Load() && !f.favored && !f.hasDescriptor() {
		s.mu.Lock()
		if s.backedUp.Load() {
			s.changed.Wait()
		}
		s.mu.Unlock()
		s.makeRoom()
	}
}

func (f *file) hasDescriptor() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.under != nil
}

// evict takes the descriptor of one idle file, unless fewer than least are in use. It reports
// whether that is closed already, and whether another should go.
func (s *FS) evict(least int) (closed, more bool) {
	s.mu.Lock()
	var victim *file
	var under vfs.File
	for looks := 2 * s.queue.Len(); looks > 0 && victim == nil && s.open-s.leaving >= least; looks-- {
		f, _ := s.queue.Front().Value.(*file)
		var chosen bool
		if under, chosen = f.offer(s.leaving < s.maxLeaving()); chosen {
			victim = f
			s.dequeue(f)
		} else {
			s.queue.MoveToBack(f.queued)
		}
	}
	switch {
	case victim == nil:
		s.backedUp.Store(s.leaving >= s.maxLeaving() && s.open-s.leaving >= least)
	case under == nil:
		s.leaving++
		go victim.leave()
	default:
		s.open--
	}
	more = victim != nil && s.open-s.leaving >= least
	s.mu.Unlock()
	if under != nil {
		victim.closeEvicted(under)
	}
	return under != nil, more
}

// dequeue needs mu.
func (s *FS) dequeue(f *file) {
	if f.queued != nil {
		s.queue.Remove(f.queued)
		f.queued = nil
	}
}

// offer asks a file at the front of the queue for its descriptor. One that agrees but must
// be synced first returns none, and counts as in use until it has left.
func (f *file) offer(maySync bool) (under vfs.File, agrees bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.users > 0 || f.switching || f.pinned || f.unusable != nil:
		return nil, false
	case f.used:
		f.used = false
		return nil, false
	case f.unsynced.needsDescriptor():
		if maySync {
			f.users++
		}
		return nil, maySync
	}
	under, f.under, f.switching = f.under, nil, true
	f.unsynced.noteClosed()
	return under, true
}

// closeEvicted closes the descriptor that offer returned.
func (f *file) closeEvicted(under vfs.File) {
	f.identifyOnce(under)
	err := under.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lostWrite, f.switching = cmp.Or(f.lostWrite, err), false
	f.idle.Broadcast()
}

// leave syncs a file, and has the queue look at it next.
func (f *file) leave() {
	s := f.fs
	f.syncUnasked(f.free())
	s.mu.Lock()
	f.mu.Lock()
	if !f.pinned {
		f.queued = s.queue.PushFront(f)
	}
	f.users, f.used = f.users-1, false
	f.idle.Broadcast()
	f.mu.Unlock()
	s.leaving--
	s.backedUp.Store(false)
	s.changed.Broadcast()
	s.mu.Unlock()
}
